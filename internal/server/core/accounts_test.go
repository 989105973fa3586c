package core_test

import (
	"crypto/rand"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func policy(entries ...string) []acl.Policy { return coretest.Policy(acl.Custom, entries...) }

// newUser has root create a user with the password hush, and returns its name.
func (c *client) newUser(entries ...string) string {
	c.t.Helper()
	name, root := rand.Text(), c.Caller("root")
	st.Must(c.t, c.CreateUser(root, acl.User{Name: name, Password: "hush"}))
	if len(entries) > 0 {
		st.Must(c.t, c.Grant(root, name, policy(entries...)))
	}
	return name
}

func startWithUsers(t *testing.T, conf ...string) *client {
	t.Helper()
	return startWith(t, coretest.Setup{Conf: append(conf, coretest.Users)}).as("root")
}

func TestEachActionAllowsItsOwnRequests(t *testing.T) {
	root := startWithUsers(t)
	at := core.GroupQueue{Group: "g", Queue: orders}
	st.Must(t, root.heartbeat(heartbeatOf("c", "g", orders.Topic)))
	root.send(keyed(message(orders, "m"), "k"))
	requests := map[string]struct {
		allowedBy string
		call      func(*client) error
	}{
		"send":         {"Pub", func(c *client) error { return c.sendError(message(orders, "m")) }},
		"send a retry": {"Sub", func(c *client) error { return c.sendError(message(retries, "m")) }},
		"pull":         {"Sub", func(c *client) error { return c.pull(pullOf("g", orders, 0)).err }},
		"commit":       {"Sub Update", func(c *client) error { return c.tryCommit("g", orders, 0) }},
		"read offset":  {"Sub Get", func(c *client) error { return st.ErrorOf(c.Offset(t.Context(), c.from, at, true)) }},
		"peers":        {"Sub Get", func(c *client) error { return st.ErrorOf(c.Peers(c.from, "g")) }},
		"query":        {"Sub Get", func(c *client) error { return st.ErrorOf(c.query(orders.Topic, "k")) }},
		"route":        {"Pub Sub", func(c *client) error { return st.ErrorOf(c.UseTopic(c.from, orders.Topic)) }},
		"range":        {"Get", func(c *client) error { return st.ErrorOf(c.Range(c.from, orders)) }},
		"list topics":  {"List", func(c *client) error { return st.ErrorOf(c.Topics(c.from)) }},
		"create topic": {"Create", func(c *client) error { return c.updateTopic("made", 1) }},
		"delete topic": {"Delete", func(c *client) error { return c.DeleteTopic(t.Context(), c.from, "made") }},
		"delete group": {"Delete", func(c *client) error { return c.DeleteGroup(t.Context(), c.from, "made", false) }},
		"list users":   {"Get", func(c *client) error { return st.ErrorOf(c.Users(c.from)) }},
		"delete user":  {"Update", func(c *client) error { return c.DeleteUser(c.from, "unknown") }},
	}
	for action := range strings.FieldsSeq("Pub Sub Create Update Delete Get List") {
		user := root.as(root.newUser("* " + action))
		for name, request := range requests {
			want := core.ErrDenied
			if strings.Contains(request.allowedBy, action) {
				want = nil
			}
			if err := request.call(user); !errors.Is(err, want) {
				t.Errorf("%s with %s: got %v, want %v", name, action, err, want)
			}
		}
	}
}

func TestADeniedTopicDoesNotLeakThroughOthers(t *testing.T) {
	root := startWithUsers(t)
	user := root.as(root.newUser("Topic:* Sub", "Topic:orders Sub Deny", "Group:own Sub"))
	offset := root.send(delayed(keyed(message(orders, "secret"), "k"))).LogOffset
	found, err := user.Search(t.Context(), user.from, core.SearchRequest{Selection: core.Selection{Key: "k"}})
	st.Must(t, err)
	st.WantEqual(t, "the search for its key", found, core.SearchResult{Messages: []core.Message{}})
	root.send(message(retries, "secret"))
	st.WantError(t, user.pull(pullOf("own", record.Queue{Topic: record.ScheduleTopic}, 0)).err, core.ErrDenied, "by its name")
	st.WantError(t, user.pull(pullOf("own", retries, 0)).err, core.ErrDenied, "Group:g")
	st.WantError(t, st.ErrorOf(user.Lookup(t.Context(), user.from, offset)), core.ErrDenied, "Topic:orders")
}

func TestASignInEndsWithItsPasswordOrItsUser(t *testing.T) {
	root := startWithUsers(t)
	from := netip.MustParseAddr("192.0.2.7")
	for what, end := range map[string]func(name string) error{
		"a new password": func(name string) error { return root.UpdateUser(root.from, acl.User{Name: name, Password: "other"}) },
		"disabling":      func(name string) error { return root.UpdateUser(root.from, acl.User{Name: name, Status: acl.Disabled}) },
		"deleting":       func(name string) error { return root.DeleteUser(root.from, name) },
	} {
		name := root.newUser()
		st.WantError(t, st.ErrorOf(root.SignIn(from, name, "wrong")), core.ErrDenied)
		account, err := root.SignIn(from, name, "hush")
		st.Must(t, err)
		st.Must(t, root.Grant(root.from, name, policy("Topic:orders Pub Allow 192.0.2.0/24")))
		account, err = root.SignedIn(from, account)
		st.Must(t, err)
		st.Must(t, account.Topic(orders.Topic, acl.Publish))
		st.Must(t, end(name))
		if _, err := root.SignedIn(from, account); !errors.Is(err, core.ErrDenied) {
			t.Errorf("after %s: got %v", what, err)
		}
	}
	st.WantError(t, st.ErrorOf(root.SignIn(from, "unknown", "")), core.ErrDenied)
	st.WantError(t, st.ErrorOf(root.SignedIn(from, nil)), core.ErrDenied)
	st.WantEqual(t, "log lines with a password", len(root.Logs.Containing("hush")), 0)
}

func TestABrokerWithoutUsersSaysSo(t *testing.T) {
	root := startGuarded(t)
	st.WantError(t, st.ErrorOf(root.Users(root.from)), fault.ErrUnsupported, "authenticationEnabled")
}

func TestOnlyAWholeGrantOpensTheTopicsThatHoldOthers(t *testing.T) {
	root := startWithUsers(t)
	root.send(delayed(keyed(message(orders, "secret"), "k")))
	query := func(entries ...string) error {
		return st.ErrorOf(root.as(root.newUser(entries...)).query(record.ScheduleTopic, "k"))
	}
	st.WantError(t, query("Topic:* Get", "Topic:orders Get Deny"), core.ErrDenied, "by its name")
	st.WantError(t, query("Topic:S* Sub"), core.ErrDenied, "by its name")
	st.Must(t, query("Topic:* Get"))
	st.Must(t, query("Topic:"+record.ScheduleTopic+" Get", "Topic:orders Get Deny"))
}

func TestGetLooksMessagesUpAndNeitherListsNorDeliversThem(t *testing.T) {
	root := startWithUsers(t)
	stored := root.send(keyed(message(orders, "m"), "k"))
	root.send(inAnHour(orders, "m"))
	st.Must(t, root.heartbeat(heartbeatOf("c", "g", orders.Topic)))
	viewer := root.as(root.newUser("* Get"))
	for _, topic := range []string{"", orders.Topic} {
		found, err := viewer.Search(t.Context(), viewer.from, core.SearchRequest{Topic: topic, Selection: core.Selection{Key: "k"}})
		st.Must(t, err)
		st.WantEqual(t, "the messages with the key", len(found.Messages), 1)
	}
	st.WantError(t, errorOf(viewer, viewer.Search, core.SearchRequest{Topic: orders.Topic}), core.ErrDenied)
	waiting, err := viewer.ListTimers(t.Context(), viewer.from, core.TimersRequest{})
	st.Must(t, err)
	st.WantEqual(t, "the timers", len(waiting.Timers), 0)

	st.Must(t, st.ErrorOf(viewer.Consumer(viewer.from, "g", "c")))
	for _, c := range []*client{viewer, root.as(root.newUser("Topic:* Get", "Group:g Sub")), root.as(root.newUser("Topic:* Sub", "Group:g Get"))} {
		st.WantError(t, c.retry("g", stored.LogOffset, never), core.ErrDenied)
		_, _, err := c.ConsumerFor(t.Context(), c.from, "g", "c", stored.LogOffset)
		st.WantError(t, err, core.ErrDenied)
	}
	consumer := root.as(root.newUser("* Sub"))
	_, _, err = consumer.ConsumerFor(t.Context(), consumer.from, "g", "c", stored.LogOffset)
	st.Must(t, err)
}

func TestAGroupsOffsetsAreNotShownThroughAnother(t *testing.T) {
	root := startWithUsers(t)
	root.send(message(orders, "m"))
	root.send(message(record.Queue{Topic: "%RETRY%own_other"}, "m"))
	st.Must(t, root.tryCommit("own", orders, 0))
	st.Must(t, root.tryCommit("own_other", orders, 1))
	user := root.as(root.newUser("Topic:orders All", "Group:own All"))
	st.WantError(t, errorOf(user, user.ListOffsets, core.OffsetListing{Group: "own", Topic: "%RETRY%own_other"}), core.ErrDenied)
	st.WantError(t, user.CloneOffsets(t.Context(), user.from, core.Clone{Source: "own_other", Destination: "own"}), core.ErrDenied)
	own := core.GroupTopic{Group: "own", Topic: orders.Topic}
	st.WantError(t, st.ErrorOf(user.CorrectionOffsets(t.Context(), user.from, own, []string{"own"})), core.ErrDenied)
	st.Must(t, st.ErrorOf(user.CorrectionOffsets(t.Context(), user.from, own, []string{"own_other"})))
}

func TestResumingATransactionNeedsTheRightToItsTopic(t *testing.T) {
	root := startWithUsers(t, "transactionCheckMax=0", "transactionCheckInterval=5", "transactionTimeOut=1")
	root.send(half(message(orders, "m")))
	discarded := silo.Queue{Topic: record.DiscardTopic}
	st.Eventually(t, "the discard", func() bool { return root.Store.Range(discarded).Max > 0 })
	user := root.as(root.newUser("Topic:* All", "Topic:orders All Deny"))
	st.WantError(t, st.ErrorOf(user.ResumeTransaction(t.Context(), user.from, int64(st.ReadQueue(t, root.Store, discarded)[0].LogOffset))), core.ErrDenied)
}

func TestOnlyAChangeOfAUserIsLogged(t *testing.T) {
	root := startWithUsers(t)
	name := root.newUser("Topic:orders Pub")
	before := len(root.Logs.Containing("a user"))
	st.Must(t, root.DeleteUser(root.from, "unknown"))
	st.Must(t, root.UpdateUser(root.from, acl.User{Name: name}))
	st.Must(t, root.Revoke(root.from, name, "", "Topic:other"))
	st.WantEqual(t, "the lines about users", len(root.Logs.Containing("a user")), before)
	st.Must(t, root.DeleteUser(root.from, name))
	root.wantLogged("a user is deleted")
}
