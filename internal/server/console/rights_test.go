package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// The tests here are of a broker with ACL 2.0.

// setUser makes the user u anew, with the password hush and those entries.
func (s *site) setUser(entries ...string) {
	s.t.Helper()
	root := s.Caller("root")
	st.Must(s.t, s.DeleteUser(root, "u"))
	st.Must(s.t, s.CreateUser(root, acl.User{Name: "u", Password: "hush"}))
	st.Must(s.t, s.Grant(root, "u", coretest.Policy(acl.Custom, entries...)))
}

func TestAUsersSessionHasTodaysPoliciesForItsAddress(t *testing.T) {
	t.Parallel()
	s := start(t, setup{conf: []string{coretest.Users, "authenticationWhitelist=10,17", "authorizationWhitelist=10,17"}, remote: true})
	s.setUser("Topic:orders Get Allow 192.0.2.0/24")
	s.signIn("u", "hush").want(http.StatusForbidden, "needs TLS")
	s.useTLS()
	s.get("/topics").wantRedirect("/sign-in?next=%2Ftopics")
	s.signIn("u", "wrong").want(http.StatusUnauthorized)
	s.signIn("u", "hush").wantRedirect("/")
	s.get("/").want(http.StatusOK, "may not see the broker")
	s.get("/topics/orders").want(http.StatusOK)
	s.post("/messages/send", "topic=orders&body=m").want(http.StatusForbidden)
	s.post("/topics/+new", "name=made").want(http.StatusForbidden)

	for _, entries := range [][]string{{"Topic:orders Get Allow 127.0.0.1"}, {"* All", "Topic:orders All Deny 192.0.2.7"}} {
		s.setUser(entries...)
		s.get("/topics/orders", "X-Forwarded-For", "127.0.0.1").want(http.StatusForbidden)
		s.post("/api/showTopic", `{"topic": "orders"}`, basic("u", "hush")...).want(http.StatusForbidden)
	}
	st.Must(t, s.UpdateUser(s.Caller("root"), acl.User{Name: "u", Status: acl.Disabled}))
	s.get("/").wantRedirect("/sign-in")
	s.signIn("u", "hush").want(http.StatusUnauthorized)
	s.get("/api/overview", basic("u", "hush")...).want(http.StatusUnauthorized)
	if settings := s.get("/api/showSettings", basic("root", "first")...).want(http.StatusOK).text; strings.Contains(settings, "first") {
		t.Errorf("the settings have the password: %s", settings)
	}
}

// fill stores a message, a timer and a dead letter of the group billing, each with the key k.
func (s *site) fill() (plain, timer, dead silo.Receipt) {
	s.t.Helper()
	st.Must(s.t, st.ErrorOf(s.CreateGroup(s.t.Context(), s.Caller("root"), core.GroupChange{Group: "billing"})))
	st.Must(s.t, s.Commit(s.t.Context(), s.Caller("root"), core.Commit{GroupQueue: core.GroupQueue{Group: "billing", Queue: record.Queue(st.Orders)}}))
	put := func(m silo.Message) silo.Receipt {
		m.Keys, m.Body = []string{"k"}, []byte("confidential")
		return st.MustPut(s.t, s.Store, m)
	}
	return put(silo.Message{Queue: st.Orders}), put(silo.Message{Queue: st.Orders, DeliverAt: time.Now().Add(time.Hour)}), put(silo.Message{Queue: silo.Queue{Topic: "%DLQ%billing"}})
}

func TestNoPageShowsWhatIsDenied(t *testing.T) {
	t.Parallel()
	s := start(t, setup{conf: []string{coretest.Users}})
	plain, timer, dead := s.fill()
	paths := []string{
		"/", "/topics?show=all", "/groups", "/messages", "/messages/send", "/messages?key=k", "/messages/export?key=k", "/timers", "/timers/export",
		"/transactions", "/dead-letters", "/api/listLag", "/api/listTimers",
	}
	s.setUser("* All", "Topic:orders All Deny", "Topic:%DLQ%* All Deny", "Group:billing All Deny")
	s.signIn("u", "hush").wantRedirect("/")
	for _, stored := range []silo.Receipt{plain, timer, dead} {
		paths = append(paths, "/messages?id="+stored.ID())
		s.get(messageURL(int64(stored.LogOffset))).want(http.StatusForbidden)
		s.get(messageURL(int64(stored.LogOffset)) + "/body").want(http.StatusForbidden)
	}
	for _, path := range paths {
		text := s.get(path).want(http.StatusOK).text
		for _, hidden := range []string{"confidential", "orders", "billing"} {
			if strings.Contains(text, hidden) {
				t.Errorf("%s shows %q", path, hidden)
			}
		}
	}
}

func TestOnlyWhatIsAllowedIsOffered(t *testing.T) {
	t.Parallel()
	s := start(t, setup{conf: []string{coretest.Users, "recallMessageEnable=true"}})
	_, timer, dead := s.fill()
	offers := []struct{ action, path, text string }{
		{"topic", "/topics", "Create a topic"},
		{"topic", "/topics/+new", "Create a topic"},
		{"group", "/groups", "Create a group"},
		{"group", "/groups/+new", "Create a group"},
		{"send", "/messages", "Send a message"},
		{"send", "/messages/send", "Send a message"},
		{"orders", "/messages?topic=orders", "Send a message"},
		{"orders", "/messages/send?topic=orders", "Send a message"},
		{"orders", "/timers", `name="picked"`},
		{"orders", "/timers?topic=orders", "Recall selected"},
		{"orders", fmt.Sprint("/messages/", timer.LogOffset), ">Recall<"},
		{"dead", "/dead-letters?group=billing", "Resend"},
		{"dead", fmt.Sprint("/messages/", dead.LogOffset), "Resend to"},
	}
	s.setUser("* Get")
	s.signIn("u", "hush").wantRedirect("/")
	for _, test := range []struct {
		entries []string
		offered string
	}{
		{[]string{"Cluster:* All"}, ""},
		{[]string{"* Create,Pub Allow 192.0.2.7"}, ""},
		{[]string{"* Create,Pub", "Topic:* Create,Pub Deny", "Group:* Create Deny"}, ""},
		{[]string{"Topic:new-* Create,Pub", "Topic:new- All Deny"}, "topic send"},
		{[]string{"Group:billing Create,Sub"}, "group dead"},
		{[]string{"Topic:orders Pub"}, "send orders"},
	} {
		s.setUser(append(test.entries, "Topic:* Sub,Get")...)
		for _, offer := range offers {
			if got := strings.Contains(s.get(offer.path).text, offer.text); got != strings.Contains(test.offered, offer.action) {
				t.Errorf("with %q, whether %s offers %q: %v", test.entries, offer.path, offer.text, got)
			}
		}
	}
	s.post("/dead-letters/resend?group=billing", "all=true").want(http.StatusForbidden)
}
