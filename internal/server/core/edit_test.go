package core_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func wantWarning(t *testing.T, warning, words string) {
	t.Helper()
	if !strings.Contains(warning, words) {
		t.Errorf("the warning is %q, want one with %q", warning, words)
	}
}

func TestAnEditOfATopicTouchesOnlyItsFields(t *testing.T) {
	c := start(t)
	want := catalog.NewTopic("t", 8)
	want.Order, want.SysFlag, want.Perm = true, 2, catalog.Read|catalog.Write|catalog.Inherit
	st.Must(t, c.UpdateTopic(c.from, want, "+message.type=FIFO,+reserve.time=5"))
	c.send(message(record.Queue{Topic: "t", ID: 7}, "m"))

	resultOf(c, c.EditTopic, core.TopicChange{Topic: "t", Writable: new(false), Type: new("")})
	wantWarning(t, resultOf(c, c.EditTopic, core.TopicChange{Topic: "t", ReadQueues: new(2)}).Warning, "1 messages are in queues beyond")
	for _, bad := range []core.TopicChange{{Topic: "t", WriteQueues: new(0)}, {Topic: "t", ReadQueues: new(3), Type: new("fast")}, {Topic: record.ScheduleTopic}} {
		st.WantError(t, errorOf(c, c.EditTopic, bad), fault.ErrInvalid)
	}
	st.WantError(t, errorOf(c, c.CreateTopic, core.TopicChange{Topic: "t"}), core.ErrExists)
	st.WantError(t, errorOf(c, c.EditTopic, core.TopicChange{Topic: "none"}), core.ErrNoTopic)
	st.WantError(t, errorOf(c, c.RemoveTopic, core.TopicName{Topic: "none"}), core.ErrNoTopic)

	c = c.restart()
	got, err := c.Topic(c.from, "t")
	st.Must(t, err)
	want.ReadQueues, want.Perm, want.Attributes = 2, catalog.Read|catalog.Inherit, map[string]string{"reserve.time": "5"}
	st.WantEqual(t, "the topic", got, want)
}

func TestAnEditOfAGroupTouchesOnlyItsFields(t *testing.T) {
	c := start(t)
	want := catalog.NewGroup("g")
	want.RetryQueues, want.MayBroadcast = 3, false
	st.Must(t, c.UpdateGroup(c.from, want, jsonfile.From(map[string]int{"consumeTimeoutMinute": 99})))
	resultOf(c, c.EditGroup, core.GroupChange{Group: "g", MaxRetries: new(2)})
	st.WantError(t, errorOf(c, c.EditGroup, core.GroupChange{Group: "g", MaxRetries: new(-1)}), fault.ErrInvalid)
	st.WantError(t, errorOf(c, c.CreateGroup, core.GroupChange{Group: "g"}), core.ErrExists)
	st.WantError(t, errorOf(c, c.EditGroup, core.GroupChange{Group: "none"}), core.ErrNoGroup)
	want.MaxRetries = 2
	st.WantEqual(t, "the group", c.settings(), want)
	table, err := c.Groups(c.from)
	if err != nil || !strings.Contains(string(table), `"consumeTimeoutMinute":99`) {
		t.Errorf("a setting that Silo only stores is gone from %s: %v", table, err)
	}
}

func TestRemovingAGroupKeepsItsDeadLetters(t *testing.T) {
	c := start(t)
	sent := c.send(message(orders, "m"))
	c.join("one")
	c.commit("g", 1)
	st.Must(t, c.retry("g", sent.LogOffset, never))
	warning := resultOf(c, c.RemoveGroup, core.GroupName{Group: "g"}).Warning
	wantWarning(t, warning, "dead letters are kept in the topic %DLQ%g")
	wantWarning(t, warning, "still online")
	st.WantEqual(t, "the queues of the retry topic", c.readQueues("%RETRY%g"), 0)
	st.WantEqual(t, "the dead letters", resultOf(c, c.ShowTopic, core.TopicName{Topic: "%DLQ%g"}).Messages, 1)
	st.WantError(t, errorOf(c, c.ShowGroup, core.GroupName{Group: "g"}), core.ErrNoGroup)
}

func TestRemovingAGroupKeepsARetryTopicThatAnotherMayShare(t *testing.T) {
	c := start(t)
	for _, group := range []string{"g", "g_orders"} {
		st.Must(t, c.createGroup(group))
	}
	st.Must(t, c.updateTopic("%RETRY%g_orders", 1))
	c.send(message(record.Queue{Topic: "%RETRY%g_orders"}, "a retry of g, as RocketMQ leaves it"))
	wantWarning(t, resultOf(c, c.RemoveGroup, core.GroupName{Group: "g_orders"}).Warning, "retries of the group g")
	st.WantEqual(t, "the retries", resultOf(c, c.ShowTopic, core.TopicName{Topic: "%RETRY%g_orders"}).Messages, 1)
}

func TestADryRunTellsWhatAResetThenDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := start(t), time.Now()
		for range 5 {
			c.send(message(orders, "m"))
			pass(time.Second)
		}
		c.commit("g", 2)
		for _, step := range []struct {
			move core.Move
			want core.MovedQueue
		}{
			{core.Move{To: core.ToEnd}, core.MovedQueue{From: 2, To: 5, Skipped: 3}},
			{core.Move{To: core.ToTime, Millis: began.UnixMilli() + 2500}, core.MovedQueue{From: 5, To: 3, Repeated: 2}},
			{core.Move{To: core.ToOffset, QueueID: new(0), Offset: 4}, core.MovedQueue{From: 3, To: 4, Skipped: 1}},
			{core.Move{To: core.ToStart}, core.MovedQueue{From: 4, Repeated: 4}},
		} {
			move := step.move
			move.Group, move.Topic, move.DryRun = "g", orders.Topic, true
			preview := resultOf(c, c.MoveOffsets, move)
			st.WantEqual(t, "the preview", preview.Queues[0], step.want)
			c.wantOffset(step.want.From)
			move.DryRun = false
			st.WantEqual(t, "the result", resultOf(c, c.MoveOffsets, move), preview)
			c.wantOffset(step.want.To)
		}
		for words, move := range map[string]core.Move{
			"choose start": {}, "needs that time": {To: core.ToTime}, "one queue": {To: core.ToOffset}, "no queue -1": {To: core.ToEnd, QueueID: new(-1)},
			"from 0 to 5": {To: core.ToOffset, QueueID: new(0), Offset: 6}, "can't be -1": {To: core.ToOffset, QueueID: new(0), Offset: -1},
		} {
			move.Group, move.Topic = "g", orders.Topic
			st.WantError(t, errorOf(c, c.MoveOffsets, move), fault.ErrInvalid, words)
		}
		c.wantOffset(0)
	})
}

func TestAReplicaSendsAnOperatorToItsMaster(t *testing.T) {
	c := startPair(t).replica
	st.WantError(t, errorOf(c, c.CreateTopic, core.TopicChange{Topic: "t"}), core.ErrNotMaster)
	st.WantError(t, errorOf(c, c.RemoveGroup, core.GroupName{Group: "g"}), core.ErrNotMaster)
	st.WantError(t, errorOf(c, c.MoveOffsets, core.Move{Group: "g", Topic: orders.Topic, To: core.ToEnd}), core.ErrNotMaster)
	st.WantEqual(t, "its role", resultOf(c, c.Overview, core.OverviewRequest{}).Replication.Role, "SLAVE")
}
