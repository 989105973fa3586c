package core_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/offsets"
	"github.com/silo/silo/internal/store/timerlog"
	st "github.com/silo/silo/internal/test/storetest"
)

// directMaster is a [core.Master] that calls the master's core.
type directMaster struct{ c *client }

func parseTable(table []byte, err error) (*jsonfile.Object, error) {
	if err != nil {
		return nil, err
	}
	return jsonfile.Parse(table)
}

func (m directMaster) Topics(context.Context) (*jsonfile.Object, error) {
	return parseTable(m.c.Topics(m.c.from))
}

func (m directMaster) Groups(context.Context) (*jsonfile.Object, error) {
	return parseTable(m.c.Groups(m.c.from))
}

func (m directMaster) RequestModes(context.Context) (*jsonfile.Object, error) {
	return parseTable(m.c.RequestModes(m.c.from))
}

func (m directMaster) Users(context.Context) ([]acl.User, error) { return m.c.Users(m.c.from) }

func (m directMaster) Offsets(ctx context.Context) (*core.MasterOffsets, error) {
	positions, err := m.c.Offsets(ctx, m.c.from)
	table := new(jsonfile.Object)
	for _, p := range positions {
		table.Child(offsets.Key(p.Queue.Topic, p.Group)).SetIndex(p.Queue.ID, p.Next)
	}
	return &core.MasterOffsets{Consumers: table, LogEnd: m.c.Status().Store.Appended}, err
}

func (m directMaster) Timers(ctx context.Context) (timerlog.Checkpoint, error) {
	return m.c.TimerCheckpoint(ctx, m.c.from)
}

func (m directMaster) IsEmpty(_ context.Context, q record.Queue) (bool, error) {
	held, err := m.c.Range(m.c.from, q)
	return held.Max == 0, err
}

func (m directMaster) Commit(ctx context.Context, commit core.Commit) error {
	if err := m.c.Commit(ctx, m.c.from, commit); err != nil {
		return fault.New(core.ErrRefused, "%w", err)
	}
	return nil
}

// pair is a master with ten messages, and a replica that copies its tables only when
// the test says so. The two stores copy the log by themselves, over loopback.
type pair struct {
	t               *testing.T
	master, replica *client
	mirror          *core.Mirror
}

func startPair(t *testing.T) *pair {
	p := &pair{t: t, master: start(t, recalls, "brokerRole=ASYNC_MASTER")}
	p.replica = start(t, recalls, "brokerRole=SLAVE", "haMasterAddress="+p.masterAddr())
	p.connect()
	for range 10 {
		p.master.send(message(orders, "m"))
	}
	st.Eventually(t, "the log's copy", func() bool { return p.replica.Store.Range(st.Orders).Max == 10 })
	return p
}

func (p *pair) masterAddr() string { return p.master.Status().Store.Replication.Listen.String() }

func (p *pair) connect() {
	st.Must(p.t, p.replica.Store.SetReplication(p.t.Context(), silo.Replication{Role: silo.RoleReplica, Master: p.masterAddr()}))
	p.mirror = p.replica.Mirror(directMaster{p.master})
	st.Eventually(p.t, "the replica to follow", p.replica.Following)
}

// copyAndWant copies the tables, and requires both brokers to have these offsets, by group.
func (p *pair) copyAndWant(want map[string]silo.QueueOffset) {
	p.t.Helper()
	st.Must(p.t, p.mirror.Copy(p.t.Context()))
	st.WantEqual(p.t, "the master's offsets", p.master.OffsetsByGroup(p.t), want)
	st.WantEqual(p.t, "the replica's offsets", p.replica.OffsetsByGroup(p.t), want)
}

func TestCommitsOnAReplicaReachItsMaster(t *testing.T) {
	p := startPair(t)
	p.master.commit("known", 2)
	p.master.commit("overtaken", 2)
	p.copyAndWant(map[string]silo.QueueOffset{"known": 2, "overtaken": 2})
	st.Must(t, p.master.Stop())
	for _, group := range []string{"known", "new", "overtaken"} {
		p.replica.commit(group, 7)
	}
	p.master = p.master.restart()
	p.connect()
	p.master.commit("overtaken", 9)
	p.copyAndWant(map[string]silo.QueueOffset{"known": 7, "new": 7, "overtaken": 9})
	p.master.commit("known", 1)
	p.copyAndWant(map[string]silo.QueueOffset{"known": 1, "new": 7, "overtaken": 9})
}

func TestARewindOrADeletionAtTheMasterWins(t *testing.T) {
	p := startPair(t)
	for _, group := range []string{"rewound", "deleted", "idle"} {
		p.master.commit(group, 5)
	}
	p.copyAndWant(map[string]silo.QueueOffset{"rewound": 5, "deleted": 5, "idle": 5})
	p.replica.commit("rewound", 8)
	p.replica.commit("deleted", 8)
	p.master.commit("rewound", 0)
	for _, group := range []string{"deleted", "idle"} {
		st.Must(t, p.master.DeleteGroup(t.Context(), p.master.from, group, true))
	}
	p.copyAndWant(map[string]silo.QueueOffset{"rewound": 0})
}

func TestAReplicaStartsWithItsMastersCompactedTopic(t *testing.T) {
	p := startPair(t)
	p.copyAndWant(nil)
	st.Must(t, p.replica.Stop())
	// As the first release saved it.
	compacted := catalog.NewTopic("latest", 1)
	compacted.Attributes["cleanup.policy"] = "COMPACTION"
	table := catalog.TopicTable{Topics: map[string]catalog.Topic{compacted.Name: compacted}}
	st.WriteFile(t, filepath.Join(p.replica.Setup.Dir, "config", "topics.json"), string(jsonfile.From(table).Compact()))

	p.replica.restart().wantLogged("topic latest is compacted")
}

func TestAReplicasCommitsUndoNoResetAtAMasterThatIsBack(t *testing.T) {
	p := startPair(t)
	p.master.commit("back", 3)
	p.master.commit("forward", 3)
	p.copyAndWant(map[string]silo.QueueOffset{"back": 3, "forward": 3})
	p.master = p.master.restart()
	for group, offset := range map[string]int64{"back": 0, "forward": 5} {
		p.replica.commit(group, 9)
		p.master.resetTo(group, offset)
		p.master.pull(pullOf(group, orders, offset)).wantStatus(core.PullFound, 10)
	}
	p.connect()
	p.copyAndWant(map[string]silo.QueueOffset{"back": 0, "forward": 5})
}

func TestAReplicaCopiesOnlySavedOffsets(t *testing.T) {
	p := startPair(t)
	p.master.commit("billing", 3)
	p.copyAndWant(map[string]silo.QueueOffset{"billing": 3})
	if saved, err := os.ReadFile(filepath.Join(p.master.Setup.Dir, st.ConsumerOffsetFile)); !strings.Contains(string(saved), "orders@billing") {
		t.Errorf("the master has saved %s, %v", saved, err)
	}
}
