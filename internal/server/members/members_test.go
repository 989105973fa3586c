package members

import (
	"errors"
	"log/slog"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

var consumers = Group{Name: "g", Consumes: true}

// watched is a registry, and the members that it has announced since the last look.
type watched struct {
	*Registry
	t       *testing.T
	notices []string
	log     strings.Builder
}

func watch(t *testing.T) *watched {
	w := &watched{t: t}
	w.Registry = NewRegistry(func(_ string, all []Member) { w.notices = append(w.notices, ids(all)) }, slog.New(slog.NewTextHandler(&w.log, nil)))
	return w
}

func ids(all []Member) string {
	var list []string
	for _, m := range all {
		list = append(list, m.ClientID)
	}
	return strings.Join(list, " ")
}

// session must have a size, or its pointers could be equal.
type session struct{ addr netip.AddrPort }

func (s *session) Addr() netip.AddrPort { return s.addr }
func (*session) Notify(Event) bool      { return true }

func client(id string) Member { return Member{Session: new(session), ClientID: id} }

func (w *watched) beat(m Member, subscriptions ...Subscription) {
	w.t.Helper()
	if err := w.JoinConsumers(Consumer{Group: consumers.Name, Subscriptions: subscriptions}, m); err != nil {
		w.t.Fatal(err)
	}
}

func (w *watched) want(members string, notices ...string) {
	w.t.Helper()
	if got := ids(w.Members(consumers)); got != members || !cmp.Equal(w.notices, notices) {
		w.t.Fatalf("members %q and notices %q, want %q and %q", got, w.notices, members, notices)
	}
	w.notices = nil
}

type leaser struct{ session }

func (*leaser) LeasesOnly() {}

func TestMembersThatLeaseDoNotRebalance(t *testing.T) {
	w, first, again := watch(t), Member{Session: new(leaser), ClientID: "a"}, Member{Session: new(leaser), ClientID: "a"}
	w.beat(first)
	w.beat(again)
	w.want("a a")
	w.beat(client("b"))
	w.want("a a b", "b")
	w.Leave(consumers, again.Session)
	w.want("b", "b")
	if w.log.Len() > 0 {
		t.Errorf("the log has %s", &w.log)
	}
}

func TestOnlyChangesAreAnnounced(t *testing.T) {
	w, a, b, c := watch(t), client("a"), client("b"), client("c")
	w.beat(c)
	w.beat(a)
	w.beat(b)
	w.want("a b c", "c", "a c", "a b c")
	w.beat(a)
	w.Leave(consumers, client("stranger").Session)
	w.Leave(Group{Name: consumers.Name}, a.Session)
	if err := w.JoinProducers(consumers.Name, client("producer")); err != nil {
		t.Fatal(err)
	}
	w.want("a b c")
	w.Leave(consumers, b.Session)
	w.LeaveAll(a.Session)
	w.LeaveAll(c.Session)
	w.want("", "a c", "c")
	if _, found := w.Consumer(consumers.Name); found || w.memberships[true] != 0 || len(w.ofSession) != 1 || len(w.groups) != 1 {
		t.Errorf("more than the producer is left: %+v", w.Registry)
	}
}

func TestConnectionsWithOneIDAreBothMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, first, second := watch(t), client("a"), client("a")
		w.beat(first)
		time.Sleep(time.Second)
		w.beat(second)
		w.want("a a", "a", "a a")
		if w.Members(consumers)[0].Session != second.Session || !strings.Contains(w.log.String(), "group=g clientId=a") {
			t.Errorf("the silent connection comes first, or the log lacks the clash: %s", &w.log)
		}
		w.LeaveAll(second.Session)
		w.want("a")
	})
}

func TestAClientThatLeavesTakesItsSilentConnectionWithIt(t *testing.T) {
	w, old, again, twin, stranger := watch(t), client("a"), client("a"), client("a"), client("a")
	stranger.Account = "other"
	w.beat(old)
	w.beat(stranger)
	w.beat(twin)
	w.beat(again)
	w.beat(twin) // another process, since it is heard after the new connection has joined
	w.notices = nil
	w.Leave(consumers, again.Session)
	w.want("a a")
	if w.Has(consumers, old.Session) {
		t.Error("the old connection has stayed")
	}
}

func TestSilentMembersExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a, b := watch(t), client("a"), client("b")
		w.beat(a)
		w.beat(b)
		time.Sleep(heartbeatTimeout)
		w.Expire()
		w.want("a b", "a", "a b")
		w.beat(b)
		time.Sleep(time.Second)
		w.Expire()
		w.want("b", "b")
		w.beat(a)
		w.want("a b", "a b")
	})
}

func TestTheNewestSubscriptionWins(t *testing.T) {
	w, a := watch(t), client("a")
	of := func(topic string, version int64) Subscription {
		return Subscription{Topic: topic, Version: version}
	}
	w.beat(a, of("y", 2), of("x", 2))
	w.beat(a, of("x", 1), of("y", 3))
	w.want("a", "a")
	consumer, _ := w.Consumer("g")
	for _, want := range []Subscription{of("x", 2), of("y", 3)} {
		if got, _ := consumer.Subscription(want.Topic); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	w.beat(a, of("x", 2), of("z", 1))
	w.want("a", "a")
	w.beat(a, of("z", 1))
	w.want("a", "a")
	if x, z := w.Subscribers("x"), w.Subscribers("z"); x != nil || !cmp.Equal(z, []string{"g"}) {
		t.Errorf("x has the subscribers %q, and z %q", x, z)
	}
}

func TestMembershipsAreBounded(t *testing.T) {
	w, a, b := watch(t), client("a"), client("b")
	for i := range maxSessionMemberships + 1 {
		if err := w.JoinProducers(strconv.Itoa(i), a); errors.Is(err, fault.ErrInvalid) != (i == maxSessionMemberships) {
			t.Fatalf("group %d of one connection: %v", i, err)
		}
	}
	w.memberships[false] = maxMemberships
	if err := w.JoinProducers("other", b); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("one too many: %v", err)
	}
	w.beat(b) // producers take no room from consumers
	w.LeaveAll(a.Session)
	if err := w.JoinProducers("other", b); err != nil {
		t.Errorf("after one has left: %v", err)
	}
}

func TestALockHasOneHolderUntilItRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks
		q := record.Queue{Topic: "t"}
		try := func(group, id string, want bool) {
			t.Helper()
			if got := locks.Lock(group, id, q); got != want {
				t.Fatalf("%s of %s has the lock: %v", id, group, got)
			}
		}
		locks.Unlock("g", "a", q)
		try("g", "a", true)
		try("other", "b", true)
		locks.Unlock("g", "b", q)
		try("g", "b", false)
		time.Sleep(lockTimeout - time.Second)
		try("g", "a", true)
		time.Sleep(lockTimeout - time.Second)
		locks.Expire()
		try("g", "b", false)
		time.Sleep(time.Second)
		try("g", "b", true)
		try("g", "a", false)
		locks.Unlock("g", "b", q)
		try("g", "a", true)
	})
}

func TestLocksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks
		lock := func(n int) bool { return locks.Lock("g", "a", record.Queue{Topic: strconv.Itoa(n)}) }
		for n := range maxLocks {
			lock(n)
		}
		if lock(maxLocks) || !lock(maxLocks-1) {
			t.Error("a full table must refuse a new lock, and renew an old one")
		}
		time.Sleep(lockTimeout)
		if locks.Expire(); !lock(maxLocks) {
			t.Error("expired locks take up room")
		}
	})
}

func TestSubscriptionsAreBounded(t *testing.T) {
	w, a, b := watch(t), client("a"), client("b")
	large := []Subscription{{Topic: "t", Expression: strings.Repeat("x", 40<<20)}}
	w.beat(a, large...)
	w.beat(a, large...)
	other := Consumer{Group: "other", Subscriptions: large}
	if err := w.JoinConsumers(other, b); !errors.Is(err, fault.ErrInvalid) || w.Members(Group{Name: other.Group, Consumes: true}) != nil {
		t.Errorf("too much: %v", err)
	}
	w.LeaveAll(a.Session)
	if err := w.JoinConsumers(other, b); err != nil {
		t.Errorf("after a group has gone: %v", err)
	}
}
