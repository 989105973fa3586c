package core_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

func assignOf(id, strategy string) core.Assign {
	return core.Assign{GroupTopic: core.GroupTopic{Group: "g", Topic: orders.Topic}, ClientID: id, Strategy: strategy}
}

// assigned returns an assignment as its mode and its queues, each with the last letter of its broker.
func (c *client) assigned(request core.Assign) string {
	c.t.Helper()
	a, err := c.Assign(c.t.Context(), c.from, request)
	st.Must(c.t, err)
	if !a.Known {
		return "unknown"
	}
	text := a.Mode.Name()
	for _, q := range a.Queues {
		text += fmt.Sprintf(" %s%d", q.Broker[len(q.Broker)-1:], q.ID)
	}
	return text
}

func (c *client) setMode(mode string, share int32) error {
	return c.SetRequestMode(c.from, core.ModeEntry{Group: "g", Topic: orders.Topic, Mode: mode, Share: share})
}

func (c *client) modesPath() string {
	return filepath.Join(c.Setup.Dir, "config", "messageRequestMode.json")
}

func TestTheQueuesOfAllBrokersAreDividedAsRocketMQDoes(t *testing.T) {
	c := start(t)
	c.UseRoutes(func(context.Context, string) (namesrv.Route, bool, error) {
		return namesrv.Route{Queues: []namesrv.Queues{
			{BrokerName: "broker-b", Perm: catalog.Read, ReadQueues: 2},
			{BrokerName: "broker-c", Perm: catalog.Write, ReadQueues: 2},
			{BrokerName: "broker-a", Perm: catalog.Read, ReadQueues: 3},
		}}, true, nil
	})
	joined := 0
	for _, test := range []struct {
		members        int
		mode, strategy string
		share          int32
		want           string // of each member
	}{
		{1, "PULL", "AVG", 0, "a0 a1 a2 b0 b1"},
		{3, "PULL", "AVG", 0, "a0 a1|a2 b0|b1"},
		{3, "PULL", "AVG_BY_CIRCLE", 0, "a0 b0|a1 b1|a2"},
		{3, "POP", "AVG", 0, "a-1 b-1|a-1 b-1|a-1 b-1"},
		{3, "POP", "CONSISTENT_HASH", 2, "a-1 b-1|a-1 b-1|a-1 b-1"},
		{3, "POP", "AVG", 1, "a0 a1 a2 b0|a2 b0 b1|a0 a1 b1"},
		{4, "POP", "AVG_BY_CIRCLE", 2, "a0 a1 a2 b1|a1 a2 b0|a0 a2 b0 b1|a0 a1 b0 b1"},
		{6, "POP", "AVG", 1, "a0|a1|a2|b0|b1|a0"},
		{6, "PULL", "AVG", 0, "a0|a1|a2|b0|b1|"},
	} {
		for ; joined < test.members; joined++ {
			c.as("").join(fmt.Sprint("c", joined))
			c.as("").join(fmt.Sprint("c", joined)) // its old connection has not closed yet
		}
		st.Must(t, c.setMode(test.mode, test.share))
		for i, want := range strings.Split(test.want, "|") {
			st.WantEqual(t, fmt.Sprint("member ", i, " of ", test), c.assigned(assignOf(fmt.Sprint("c", i), test.strategy)), strings.TrimSpace(test.mode+" "+want))
		}
	}
	st.WantError(t, st.ErrorOf(c.Assign(t.Context(), c.from, assignOf("c0", "CONSISTENT_HASH"))), fault.ErrUnsupported, "CONSISTENT_HASH", "AVG")
	broadcasting := assignOf("c0", "AVG")
	broadcasting.Broadcasts = true
	st.WantEqual(t, "a broadcasting member", c.assigned(broadcasting), "PULL a0 a1 a2 b0 b1")
}

func TestAnAssignmentBeforeTheHeartbeat(t *testing.T) {
	c := start(t)
	st.WantEqual(t, "a puller of a group without members", c.assigned(assignOf("new", "AVG")), "unknown")
	st.Must(t, c.setMode("POP", 1))
	st.WantEqual(t, "a popper of a group without members", c.assigned(assignOf("new", "AVG")), "POP a-1")
	c.join("a")
	c.as("").join("z")
	st.WantEqual(t, "a popper among members", c.assigned(assignOf("new", "AVG")), "POP a2 a3")

	for len(c.events) > 0 {
		c.nextEvent()
	}
	st.Must(t, c.setMode("PULL", 0))
	st.WantEqual(t, "the event after a change of mode", c.nextEvent(), members.Event(members.Rebalance{Group: "g"}))
	st.WantEqual(t, "a puller among members", c.assigned(assignOf("new", "AVG")), "PULL")
	missing := assignOf("a", "AVG")
	missing.Topic = "missing"
	st.WantEqual(t, "an unknown topic", c.assigned(missing), "unknown")
}

func TestTheDefaultModeComesFromBrokerConf(t *testing.T) {
	c := start(t, "defaultMessageRequestMode=pop", "defaultPopShareQueueNum=1")
	for _, id := range []string{"a", "b", "c", "d"} {
		c.as("").join(id)
	}
	st.WantEqual(t, "the default", c.assigned(assignOf("a", "AVG")), "POP a0 a1")
	retried := assignOf("a", "AVG")
	retried.Topic = retries.Topic
	st.WantEqual(t, "the retry topic", c.assigned(retried), "PULL a0")
	st.Must(t, c.setMode("PULL", 0))
	st.WantEqual(t, "a mode that is set", c.assigned(assignOf("a", "AVG")), "PULL a0")
	c = c.restart("serverLoadBalancerEnable=false")
	st.WantEqual(t, "without balancing", c.assigned(assignOf("a", "AVG")), "PULL a0 a1 a2 a3")
}

func TestARefusedModeChangesNothing(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpRename, syscall.EIO)
	b := startWith(t, coretest.Setup{FS: disk, Conf: []string{"autoCreateSubscriptionGroup=false"}})
	set := func(topic string) error {
		return b.SetRequestMode(b.from, core.ModeEntry{Group: "g", Topic: topic, Mode: "POP"})
	}
	st.WantError(t, set(orders.Topic), core.ErrNoGroup)
	st.Must(t, b.createGroup("g"))
	st.WantError(t, set("missing"), core.ErrNoTopic)
	st.WantError(t, set(retries.Topic), core.ErrDenied, "retry topic")
	st.WantError(t, b.setMode("PUSH", 0), fault.ErrInvalid, "PUSH", "PULL or POP")
	fail()
	st.WantError(t, set(orders.Topic), syscall.EIO)
	st.WantEqual(t, "the assignment", b.assigned(assignOf("c", "AVG")), "unknown")
	_ = b.Stop() // the disk fails
}

func TestModesAreSavedInRocketMQsFormAndReadAsPeopleSaveThem(t *testing.T) {
	const saved = `{"messageRequestModeMap":{"orders":{"g":{"consumerGroup":"g","mode":"POP","popShareQueueNum":2,"topic":"orders"}}}}`
	c := start(t)
	st.Must(t, c.setMode("POP", 2))
	written, err := os.ReadFile(c.modesPath())
	st.Must(t, err)
	st.WantEqual(t, "the file", strings.Join(strings.Fields(string(written)), ""), saved)

	for _, file := range []struct{ text, warning string }{
		{text: string(written)},
		{text: "\ufeff{\r\n\"MessageRequestModeMap\": {\"orders\": {\"g\": {\"Mode\": \"pop\", \"popShareQueueNum\": \"2\"}}}\r\n}\r\n"},
		{text: ""}, // the .bak is read
		{`{"messageRequestModeMap":{"orders":{"bad":{"mode":"PUSH"},"worse":7,"g":{"mode":1,"popShareQueueNum":2}}}}`, "the group bad of the topic orders"},
	} {
		st.Must(t, c.Stop())
		st.WriteFile(t, c.modesPath(), file.text)
		st.WriteFile(t, c.modesPath()+".bak", map[bool]string{true: saved, false: "{}"}[file.text == ""])
		c = c.restart()
		modes, err := c.RequestModes(c.from)
		st.Must(t, err)
		st.WantEqual(t, "the modes of "+file.text, string(modes), saved)
		if file.warning != "" {
			c.wantLogged(file.warning)
		}
	}
}

func TestAFullTableOfModesDropsThoseOfDeletedGroups(t *testing.T) {
	c := start(t)
	st.Must(t, c.Stop())
	var entries strings.Builder
	for i := range core.MaxRequestModes {
		fmt.Fprintf(&entries, `,"deleted%d":{}`, i)
	}
	st.WriteFile(t, c.modesPath(), `{"messageRequestModeMap":{"orders":{`+entries.String()[1:]+`}}}`)
	c = c.restart()
	st.Must(t, c.setMode("POP", 0))
	modes, err := c.RequestModes(c.from)
	st.Must(t, err)
	st.WantEqual(t, "the modes", strings.Count(string(modes), `"mode"`), 1)
}

func TestAReplicaCopiesTheModesOfItsMaster(t *testing.T) {
	p := startPair(t)
	st.Must(t, p.replica.SetRequestMode(p.replica.from, core.ModeEntry{Group: "stale", Topic: orders.Topic, Mode: "POP"}))
	st.Must(t, p.master.setMode("POP", 0))
	st.Must(t, p.mirror.Copy(t.Context()))
	theirs, err := p.master.RequestModes(p.master.from)
	st.Must(t, err)
	restarted := p.replica.restart()
	ours, err := restarted.RequestModes(restarted.from)
	st.Must(t, err)
	st.WantEqual(t, "the replica's modes", string(ours), string(theirs))
}
