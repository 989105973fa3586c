package core_test

import (
	"crypto/rand"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

// startGuarded returns the administrator of a broker with [coretest.Accounts].
func startGuarded(t *testing.T, conf ...string) *client {
	t.Helper()
	return startWith(t, coretest.Setup{Conf: conf, Accounts: coretest.Accounts}).as("root")
}

// rights is what an account needs to call a method.
type rights int

const (
	needsTopic rights = 1 << iota
	needsGroup
	needsAdmin
)

// subject is what a call is about. The topic has the three messages.
type subject struct {
	group        string
	queue        record.Queue
	plain, half  engine.Receipt
	recallHandle string
}

func (s subject) pop() core.Pop {
	return core.Pop{GroupTopic: core.GroupTopic{Group: s.group, Topic: s.queue.Topic}, QueueID: -1, MaxCount: 1, Invisible: time.Minute}
}

// receipt has the administrator send a message and pop one.
func (s subject) receipt(c *client) core.Receipt {
	root := c.as("root")
	root.send(message(s.queue, "m"))
	popped, err := root.Pop(c.t.Context(), root.from, s.pop())
	st.Must(c.t, err)
	return popped.Messages[0].Receipt
}

// guarded is a call of a method that succeeds if it is allowed.
type guarded struct {
	needs rights
	call  func(*client, subject) error
}

// guardedMethods has, with the tables that the test adds to it, each method of Core that takes a Caller.
var guardedMethods = map[string]guarded{
	"Users": {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.Users(c.from)) }},
	"CreateUser": {needsAdmin, func(c *client, _ subject) error {
		return c.CreateUser(c.from, acl.User{Name: rand.Text(), Password: "p"})
	}},
	"UpdateUser": {needsAdmin, func(c *client, _ subject) error {
		return c.UpdateUser(c.from, acl.User{Name: c.newUser(), Password: "p"})
	}},
	"DeleteUser": {needsAdmin, func(c *client, _ subject) error { return c.DeleteUser(c.from, c.newUser()) }},
	"Grant":      {needsAdmin, func(c *client, _ subject) error { return c.Grant(c.from, c.newUser(), policy("* All")) }},
	"Revoke":     {needsAdmin, func(c *client, _ subject) error { return c.Revoke(c.from, c.newUser("* All"), "", "") }},

	"MayOnCluster":    {needsAdmin, func(c *client, _ subject) error { return c.MayOnCluster(c.from, acl.Get) }},
	"Topics":          {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.Topics(c.from)) }},
	"Groups":          {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.Groups(c.from)) }},
	"Offsets":         {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.Offsets(c.t.Context(), c.from)) }},
	"DelayOffsets":    {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.DelayOffsets(c.from)) }},
	"RequestModes":    {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.RequestModes(c.from)) }},
	"TimerCheckpoint": {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.TimerCheckpoint(c.t.Context(), c.from)) }},
	"Consumer":        {needsAdmin, func(c *client, s subject) error { return st.ErrorOf(c.Consumer(c.from, s.group, "root")) }},
	"AllProducers":    {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.AllProducers(c.from)) }},
	"AllGroupStats":   {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.AllGroupStats(c.t.Context(), c.from, false)) }},
	"HAStatus":        {needsAdmin, func(c *client, _ subject) error { return st.ErrorOf(c.HAStatus(c.from)) }},
	"ExpireNow":       {needsAdmin, func(c *client, _ subject) error { return c.ExpireNow(c.t.Context(), c.from) }},
	"Sweep":           {needsAdmin, func(c *client, _ subject) error { return c.Sweep(c.t.Context(), c.from) }},
	"Readable":        {needsAdmin, func(c *client, s subject) error { return st.ErrorOf(c.Readable(c.from, s.pop().GroupTopic, nil)) }},
	"ConsumerFor": {needsAdmin, func(c *client, s subject) error {
		_, _, err := c.ConsumerFor(c.t.Context(), c.from, s.group, "root", s.plain.LogOffset)
		return err
	}},
	"CloneOffsets": {needsAdmin, func(c *client, s subject) error {
		return c.CloneOffsets(c.t.Context(), c.from, core.Clone{Source: s.group, Destination: "clone"})
	}},
	"ResumeTransaction": {needsAdmin, func(c *client, s subject) error {
		if _, err := c.ResumeTransaction(c.t.Context(), c.from, s.half.LogOffset); !errors.Is(err, core.ErrIllegalMessage) { // it is not discarded
			return err
		}
		return nil
	}},
	"UpdateTopic":  {needsAdmin, func(c *client, _ subject) error { return c.updateTopic("made", 1) }},
	"UpdateTopics": {needsAdmin, func(c *client, _ subject) error { return c.UpdateTopics(c.from, catalog.NewTopic("made", 1)) }},
	"DeleteTopic":  {needsAdmin, func(c *client, _ subject) error { return c.DeleteTopic(c.t.Context(), c.from, "made") }},
	"UpdateGroup": {needsAdmin, func(c *client, _ subject) error {
		return c.UpdateGroup(c.from, catalog.NewGroup("made"), new(jsonfile.Object))
	}},
	"UpdateGroups": {needsAdmin, func(c *client, _ subject) error {
		return c.UpdateGroups(c.from, core.GroupUpdate{Group: catalog.NewGroup("made"), Others: new(jsonfile.Object)})
	}},
	"DeleteGroup": {needsAdmin, func(c *client, _ subject) error { return c.DeleteGroup(c.t.Context(), c.from, "made", true) }},
	"ResetOffsets": {needsAdmin, func(c *client, _ subject) error {
		st.Must(c.t, c.as("root").tryCommit("reset", orders, 0))
		return st.ErrorOf(c.ResetOffsets(c.t.Context(), c.from, core.Reset{Group: "reset", Topic: orders.Topic}))
	}},
	"SetRequestMode": {needsAdmin, func(c *client, s subject) error {
		return c.SetRequestMode(c.from, core.ModeEntry{Group: s.group, Topic: s.queue.Topic, Mode: "PULL"})
	}},
	"ChangeSettings": {needsAdmin, func(c *client, _ subject) error { return c.changeSettings("traceOn=false") }},
	"ShowSettings": {needsAdmin, func(c *client, _ subject) error {
		return st.ErrorOf(c.ShowSettings(c.t.Context(), c.from, struct{}{}))
	}},
	"Producers": {needsAdmin, func(c *client, _ subject) error {
		st.Must(c.t, c.as("root").heartbeat(core.Heartbeat{ClientID: "p", ProducerGroups: []string{"p"}}))
		return st.ErrorOf(c.Producers(c.from, "p"))
	}},

	// It affects only the caller's own session.
	"Leave": {0, func(c *client, s subject) error { c.Leave(c.from, members.Group{Name: s.group}); return nil }},

	"Send": {needsTopic, func(c *client, s subject) error { return c.sendError(message(s.queue, "m")) }},
	"Reply": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.Reply(c.t.Context(), c.from, &core.Reply{Send: core.Send{Message: message(s.queue, "m")}}))
	}},
	"MaySend":        {needsTopic, func(c *client, s subject) error { return c.MaySend(c.from, s.queue.Topic) }},
	"EndTransaction": {needsTopic, func(c *client, s subject) error { return c.end(s.half, true) }},
	"Recall":         {needsTopic, func(c *client, s subject) error { return c.recall(s.queue.Topic, s.recallHandle) }},
	"Range":          {needsTopic, func(c *client, s subject) error { return st.ErrorOf(c.Range(c.from, s.queue)) }},
	"OffsetAt": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.OffsetAt(c.t.Context(), c.from, s.queue, 0, false))
	}},
	"EarliestMillis": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.EarliestMillis(c.t.Context(), c.from, s.queue))
	}},
	"Lookup": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.Lookup(c.t.Context(), c.from, s.half.LogOffset))
	}},
	"Query":      {needsTopic, func(c *client, s subject) error { return st.ErrorOf(c.query(s.queue.Topic, "k")) }},
	"Topic":      {needsTopic, func(c *client, s subject) error { return st.ErrorOf(c.Topic(c.from, s.queue.Topic)) }},
	"RouteTopic": {needsTopic, func(c *client, s subject) error { return st.ErrorOf(c.RouteTopic(c.from, s.queue.Topic)) }},
	"UseTopic":   {needsTopic, func(c *client, s subject) error { return st.ErrorOf(c.UseTopic(c.from, s.queue.Topic)) }},
	"TopicStats": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.TopicStats(c.t.Context(), c.from, s.queue.Topic))
	}},
	"GroupsOf": {needsTopic, func(c *client, s subject) error {
		return st.ErrorOf(c.GroupsOf(c.t.Context(), c.from, s.queue.Topic))
	}},

	"Group":    {needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.Group(c.from, s.group)) }},
	"Peers":    {needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.Peers(c.from, s.group)) }},
	"UseGroup": {needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.UseGroup(c.from, s.group)) }},
	"GroupStats": {needsGroup, func(c *client, s subject) error {
		_, _, err := c.GroupStats(c.t.Context(), c.from, s.group, s.queue.Topic)
		return err
	}},
	"Consumers": {needsGroup, func(c *client, s subject) error {
		_, _, err := c.Consumers(c.from, s.group)
		return err
	}},
	"Lock": {needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.Lock(c.from, core.LockHolder{Group: s.group, ClientID: "c"}, []record.Queue{s.queue}))
	}},
	"Unlock": {needsGroup, func(c *client, s subject) error {
		return c.Unlock(c.from, core.LockHolder{Group: s.group, ClientID: "c"}, []record.Queue{s.queue})
	}},

	"TopicsOf": {needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.TopicsOf(c.t.Context(), c.from, s.group)) }},
	"QueueEntries": {needsTopic, func(c *client, s subject) error {
		_, _, err := c.QueueEntries(c.t.Context(), c.from, s.queue, 0, 1)
		return err
	}},
	"Subscription":   {needsTopic | needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.Subscription(c.from, s.pop().GroupTopic)) }},
	"ConsumersToAsk": {needsTopic | needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.ConsumersToAsk(c.from, s.pop().GroupTopic)) }},
	"TimeSpans": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.TimeSpans(c.t.Context(), c.from, s.pop().GroupTopic))
	}},
	"CorrectionOffsets": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.CorrectionOffsets(c.t.Context(), c.from, s.pop().GroupTopic, nil))
	}},

	"Pull":       {needsTopic | needsGroup, func(c *client, s subject) error { return c.pull(pullOf(s.group, s.queue, 0)).err }},
	"Retry":      {needsTopic | needsGroup, func(c *client, s subject) error { return c.retry(s.group, s.plain.LogOffset, never) }},
	"Pop":        {needsTopic | needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.Pop(c.t.Context(), c.from, s.pop())) }},
	"AwaitPop":   {needsTopic | needsGroup, func(c *client, s subject) error { return st.ErrorOf(c.AwaitPop(c.t.Context(), c.from, s.pop())) }},
	"MayConsume": {needsTopic | needsGroup, func(c *client, s subject) error { return c.MayConsume(c.from, s.pop().GroupTopic) }},
	"Peek": {needsTopic | needsGroup, func(c *client, s subject) error {
		_, _, err := c.Peek(c.t.Context(), c.from, s.pop())
		return err
	}},
	"History": {needsTopic | needsGroup, func(c *client, s subject) error {
		s.receipt(c)
		return st.ErrorOf(c.History(c.from, core.Series{Activity: core.Consumed, Topic: s.queue.Topic, Group: s.group}))
	}},
	"WaitingPops": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.WaitingPops(c.from, core.GroupQueue{Group: s.group, Queue: s.queue}))
	}},
	"Ack": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.Ack(c.t.Context(), c.from, s.pop().GroupTopic, []core.Receipt{s.receipt(c)}))
	}},
	"ChangeInvisible": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.ChangeInvisible(c.t.Context(), c.from, s.pop().GroupTopic, s.receipt(c), time.Minute, false))
	}},
	"DeadLetter": {needsTopic | needsGroup, func(c *client, s subject) error {
		return c.DeadLetter(c.t.Context(), c.from, s.pop().GroupTopic, s.receipt(c))
	}},
	"Commit":    {needsTopic | needsGroup, func(c *client, s subject) error { return c.tryCommit(s.group, s.queue, 0) }},
	"Heartbeat": {needsTopic | needsGroup, func(c *client, s subject) error { return c.heartbeat(heartbeatOf("c", s.group, s.queue.Topic)) }},
	"Assign": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.Assign(c.t.Context(), c.from, core.Assign{GroupTopic: core.GroupTopic{Group: s.group, Topic: s.queue.Topic}, ClientID: "c"}))
	}},
	"Offset": {needsTopic | needsGroup, func(c *client, s subject) error {
		return st.ErrorOf(c.Offset(c.t.Context(), c.from, core.GroupQueue{Group: s.group, Queue: s.queue}, true))
	}},
}

func TestEveryMethodAuthorizesItsCaller(t *testing.T) {
	maps.Copy(guardedMethods, guardedViews)
	maps.Copy(guardedMethods, guardedMessages)
	var names []string
	for method := range reflect.TypeFor[*core.Core]().Methods() {
		if slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[core.Caller]()) {
			names = append(names, method.Name)
		}
	}
	st.WantEqual(t, "the names in guardedMethods", slices.Sorted(maps.Keys(guardedMethods)), names)

	root := startGuarded(t, recalls, "authenticationEnabled=true", "authorizationEnabled=true")
	st.Must(t, root.updateTopic("other", 1))
	for _, test := range []struct {
		key, group, topic string
		has               rights
	}{
		{"nobody", "g", orders.Topic, 0},
		{"outsider", "own", orders.Topic, needsGroup},
		{"outsider", "g", "other", needsTopic},
		{"user", "g", orders.Topic, needsTopic | needsGroup},
		{"root", "g", "other", needsTopic | needsGroup | needsAdmin},
		{root.newUser("Topic:unused All", "Group:unused All"), "g", orders.Topic, 0}, // a user of ACL 2.0
	} {
		q := record.Queue{Topic: test.topic}
		about := subject{test.group, q, root.send(message(q, "secret")), root.send(half(message(q, "secret"))), root.sendTimed(inAnHour(q, "secret"))}
		st.Must(t, root.heartbeat(heartbeatOf("root", test.group, test.topic)))
		for name, method := range guardedMethods {
			var want error
			if method.needs&^test.has != 0 {
				want = core.ErrDenied
			}
			if err := method.call(root.as(test.key), about); !errors.Is(err, want) {
				t.Errorf("%s by %s, for the group %s and the topic %s: got %v, want %v", name, test.key, test.group, test.topic, err, want)
			}
		}
	}
}

func TestALockNeedsTheRightToItsTopic(t *testing.T) {
	root := startGuarded(t)
	st.WantEqual(t, "the outsider's lock", root.as("outsider").lock("own", "one"), false)
	st.WantEqual(t, "the user's lock", root.as("user").lock("own", "two"), true)
}

func TestTopicsThatHoldOtherTopicsMessagesGiveNoneAway(t *testing.T) {
	root := startGuarded(t, "transactionCheckMax=0", "transactionCheckInterval=5", "transactionTimeOut=1")
	outsider := root.as("outsider")
	secret := func(q record.Queue) engine.Message { return keyed(message(q, "secret"), "k") }
	root.send(delayed(secret(orders)))
	root.send(half(secret(orders)))
	root.send(secret(retries))
	st.Must(t, root.retry("g", root.send(secret(orders)).LogOffset, never))

	for _, topic := range []string{record.ScheduleTopic, record.HalfTopic, record.DiscardTopic, retries.Topic, deadLetters.Topic} {
		q := silo.Queue{Topic: topic}
		st.Eventually(t, "a message in "+topic, func() bool { return root.Store.Range(q).Max > 0 })
		offset := int64(st.ReadQueue(t, root.Store, q)[0].LogOffset)
		held, err := root.Lookup(t.Context(), root.from, offset)
		st.Must(t, err)
		st.WantEqual(t, "the message in "+topic, string(held.Body()), "secret")

		st.WantError(t, outsider.pull(pullOf("own", record.Queue(q), 0)).err, core.ErrDenied)
		st.WantError(t, st.ErrorOf(outsider.query(topic, "k")), core.ErrDenied)
		st.WantError(t, st.ErrorOf(outsider.Lookup(t.Context(), outsider.from, offset)), core.ErrDenied)
		st.WantError(t, outsider.retry("own", offset, never), core.ErrDenied)
	}
}

// startWithReader returns a client that may consume, and may neither send nor use %DLQ%g.
func startWithReader(t *testing.T) *client {
	const reader = `  - {accessKey: reader, secretKey: fifth, defaultTopicPerm: SUB, defaultGroupPerm: SUB, topicPerms: ["%DLQ%g=DENY"]}`
	return startWith(t, coretest.Setup{Accounts: coretest.Accounts + reader}).as("reader")
}

func TestOnlyThoseWhoMaySendJoinAProducerGroup(t *testing.T) {
	reader := startWithReader(t)
	beat := core.Heartbeat{ClientID: "c", ProducerGroups: []string{"p"}}
	st.WantError(t, reader.as("nobody").heartbeat(beat), core.ErrDenied, "producer group")
	beat.Consumers = []members.Consumer{{Group: "g"}}
	st.Must(t, reader.heartbeat(beat))
	st.WantError(t, st.ErrorOf(reader.Producers(reader.as("root").from, "p")), fault.ErrNotFound)
}

func TestADeniedDeadLetterTopicTakesNoMessage(t *testing.T) {
	reader := startWithReader(t)
	offset := reader.as("root").send(message(orders, "m")).LogOffset
	spent := message(retries, "m")
	spent.ReconsumeTimes = 99
	st.WantError(t, reader.retry("g", offset, never), core.ErrDenied, deadLetters.Topic)
	st.WantError(t, reader.sendError(spent), core.ErrDenied, deadLetters.Topic)
	st.WantEqual(t, "the queues of the dead-letter topic", reader.readQueues(deadLetters.Topic), 0)
	st.Must(t, reader.retry("g", offset, soon))
	st.Must(t, reader.retry("other", offset, never))
}

func TestTheAccessControlListIsReloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startGuarded(t)
		rewrite := func(text string) {
			st.WriteFile(t, c.ACLFile, text)
			time.Sleep(core.HousekeepingInterval)
			synctest.Wait()
		}
		authenticate := func(key, secret string) error {
			return st.ErrorOf(c.Authenticate(c.from.Session.Addr().Addr(), 0, key, func(s string) bool { return s == secret }))
		}
		rewrite("accounts: [")
		c.wantLogged("the last good one stays in use")
		st.Must(t, authenticate("user", "second"))
		st.WantError(t, authenticate("", ""), core.ErrDenied, "not signed")

		rewrite(strings.Replace(coretest.Accounts, "second", "changed", 1))
		st.WantError(t, authenticate("user", "second"), core.ErrDenied, "secret key is wrong")
		rewrite("globalWhiteRemoteAddresses: [127.0.0.*]")
		st.Must(t, authenticate("", ""))
	})
}
