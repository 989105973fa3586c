package core_test

import (
	"crypto/rand"
	"errors"
	"net/netip"
	"strings"
	"testing"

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
	offset := root.send(delayed(message(orders, "secret"))).LogOffset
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
