package core_test

import (
	"testing"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	st "github.com/silo/silo/internal/test/storetest"
)

func (c *client) wantRebalance() {
	c.t.Helper()
	st.WantEqual[members.Event](c.t, "the event", c.nextEvent(), members.Rebalance{Group: "g"})
}

func TestAGroupIsToldWhenAConsumerJoinsOrLeaves(t *testing.T) {
	first := start(t)
	second := first.as("")
	wantMembers := func(want ...string) {
		t.Helper()
		first.wantRebalance()
		_, all, err := first.Consumers(first.from, "g")
		st.Must(t, err)
		var ids []string
		for _, m := range all {
			ids = append(ids, m.ClientID)
		}
		st.WantEqual(t, "members", ids, want)
	}
	first.join("one")
	wantMembers("one")
	second.join("two")
	wantMembers("one", "two")
	second.Leave(second.from, members.Group{Name: "g", Consumes: true})
	wantMembers("one")
	second.join("two")
	wantMembers("one", "two")
	second.Disconnect(second.from.Session)
	wantMembers("one")
}

func TestAQueueIsLockedByOneConsumerOfAGroup(t *testing.T) {
	c := start(t)
	unlock := func(id string) {
		st.Must(t, c.Unlock(c.from, core.LockHolder{Group: "g", ClientID: id}, []record.Queue{orders}))
	}
	st.WantEqual(t, "the first lock", c.lock("g", "one"), true)
	st.WantEqual(t, "its renewal", c.lock("g", "one"), true)
	st.WantEqual(t, "another group's lock", c.lock("other", "two"), true)
	unlock("two")
	st.WantEqual(t, "a second consumer's lock", c.lock("g", "two"), false)
	unlock("one")
	st.WantEqual(t, "its lock after the first has unlocked", c.lock("g", "two"), true)
}

func TestOnlyQueuesThatExistCanBeLocked(t *testing.T) {
	c := start(t)
	queues := []record.Queue{{Topic: "none"}, {Topic: orders.Topic, ID: -1}, {Topic: orders.Topic, ID: 3}, {Topic: orders.Topic, ID: 4}}
	granted, err := c.Lock(c.from, core.LockHolder{Group: "g", ClientID: "c"}, queues)
	st.Must(t, err)
	st.WantEqual(t, "granted", granted, []bool{false, false, true, false})
}

func TestAClientThatHasReconnectedIsOneMember(t *testing.T) {
	old := start(t)
	again := old.as("")
	wantOnlyAgain := func() {
		t.Helper()
		consumer, all, err := again.Consumers(again.from, "g")
		st.Must(t, err)
		producers, err := again.Producers(again.from, "p")
		st.Must(t, err)
		if len(all) != 1 || all[0].Session != again.from.Session || len(producers) != 1 || len(consumer.Subscriptions) != 1 {
			t.Fatalf("got the consumers %+v of %+v, and the producers %+v", all, consumer, producers)
		}
	}
	beat := heartbeatOf("one", "g", orders.Topic)
	beat.ProducerGroups = []string{"p"}
	st.Must(t, old.heartbeat(beat))
	st.Must(t, again.heartbeat(beat))
	again.wantRebalance()
	st.WantEqual(t, "the lock", again.lock("g", "one"), true)
	wantOnlyAgain()

	old.Disconnect(old.from.Session)
	wantOnlyAgain()
	st.WantEqual(t, "further events", len(again.events), 0)
	st.WantEqual(t, "another's lock", again.lock("g", "two"), false)
}
