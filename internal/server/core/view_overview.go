package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/vfs"
)

// Overview is the state of a broker at a glance.
type Overview struct {
	BrokerName    string `json:"brokerName"`
	Cluster       string `json:"cluster"`
	StartedMillis int64  `json:"startTimestamp"`
	// TakenMillis is when the figures were taken.
	TakenMillis int64 `json:"timestamp"`
	// Problems is empty while the broker is healthy. The worst come first.
	Problems []Problem `json:"problems"`

	Totals
	// The rates are in messages a second.
	PutRate     float64 `json:"putRate"`
	GetRate     float64 `json:"getRate"`
	Connections int64   `json:"connections"`
	// Timers counts delayed messages too, and the retries that wait.
	Timers       int64 `json:"timers"`
	Transactions int   `json:"openTransactions"`

	Disk        Disk        `json:"disk"`
	Retention   Retention   `json:"retention"`
	Replication Replication `json:"replication"`
	Recovery    Recovery    `json:"recovery"`
	// History has a point for every 5 seconds of the last hour, if the broker has a console.
	History []Point `json:"history,omitempty"`
}

// Problem is something that needs an operator.
type Problem struct {
	// Severe is set if clients are refused, or messages are lost or unprotected.
	Severe bool   `json:"severe"`
	Text   string `json:"text"`
}

// Totals sums up users' topics, and all groups.
type Totals struct {
	Topics   int   `json:"topics"`
	Messages int64 `json:"messages"`
	Groups   int   `json:"groups"`
	// GroupsBehind counts those whose lag has a cause.
	GroupsBehind int   `json:"groupsBehind"`
	Members      int   `json:"members"`
	Lag          int64 `json:"lag"`
	// LagSeconds is the largest of any group.
	LagSeconds  int64 `json:"lagSeconds"`
	Leased      int64 `json:"leased"`
	DeadLetters int64 `json:"deadLetters"`
}

func (t *Totals) add(g *GroupRow) {
	t.Groups++
	if g.Cause != "" {
		t.GroupsBehind++
	}
	t.Members += g.Members
	t.Lag += g.Lag
	t.LagSeconds = max(t.LagSeconds, g.LagSeconds)
	t.Leased += g.Leased
	t.DeadLetters += g.DeadLetters
}

// Point is one moment of the history.
type Point struct {
	Millis     int64   `json:"timestamp"`
	PutRate    float64 `json:"putRate"`
	GetRate    float64 `json:"getRate"`
	Lag        int64   `json:"lag"`
	LagSeconds int64   `json:"lagSeconds"`
}

// Disk is the log's disk, in bytes.
type Disk struct {
	Used int64 `json:"usedBytes"`
	Free int64 `json:"freeBytes"`
	// Log is the part of Used that the commit log takes, and Unsynced what a power cut would lose.
	Log      int64 `json:"logBytes"`
	Unsynced int64 `json:"unsyncedBytes"`
	// FullPercent is how full it may get before sends are refused. 0 means no limit.
	FullPercent int `json:"fullPercent"`
}

// Percent returns how full the disk is, as retention and the disk guard count it.
func (d Disk) Percent() int { return vfs.Space{Used: d.Used, Free: d.Free}.Percent() }

// Retention is when messages expire. A zero setting is off.
type Retention struct {
	MaxAgeSeconds int64 `json:"maxAgeSeconds"`
	MaxBytes      int64 `json:"maxBytes"`
	// Hours are those of the day in which old messages are removed, or empty for all.
	Hours []int `json:"hours"`
	// From EarlyPercent of the disk on they are removed at any hour, and from ForcePercent on whatever their age.
	EarlyPercent int `json:"earlyPercent"`
	ForcePercent int `json:"forcePercent"`
	// OldestMillis is when the log's oldest message was stored, or 0.
	OldestMillis int64 `json:"oldestTimestamp"`
	// These count from the start.
	ExpiredBytes int64 `json:"expiredBytes"`
	ForcedBytes  int64 `json:"forcedBytes"`
}

// Replication is a broker's role, and the state of its replicas or of its master.
type Replication struct {
	// Role is ASYNC_MASTER, SYNC_MASTER or SLAVE. A master under a controller is a SYNC_MASTER.
	Role     string    `json:"role"`
	LogEnd   int64     `json:"logEnd"`
	Replicas []Replica `json:"replicas"`
	// On a replica, Following is set while it is connected to its master, and agrees with it.
	Master    string `json:"master,omitempty"`
	Following bool   `json:"following"`
	Error     string `json:"error,omitempty"`
	// Failover is nil outside controller mode.
	Failover *Membership `json:"failover,omitempty"`
}

// Replica is a replica that is connected to this broker.
type Replica struct {
	Addr     string `json:"addr"`
	LagBytes int64  `json:"lagBytes"`
	// BrokerID is 0 outside controller mode.
	BrokerID int64 `json:"brokerId,omitempty"`
}

// Recovery is what the last start has found, and done.
type Recovery struct {
	// Exit is how the store had been left: new, clean or crashed.
	Exit          string    `json:"exit"`
	Records       int64     `json:"checkedRecords"`
	ElapsedMillis float64   `json:"elapsedMs"`
	Findings      []Finding `json:"findings"`
}

// Finding is one thing that recovery has reported.
type Finding struct {
	Summary string `json:"summary"`
	// Quarantine names the files that hold the bytes which were cut.
	Quarantine []string `json:"quarantine,omitempty"`
}

// OverviewRequest says how much of the history to return.
type OverviewRequest struct {
	// HistorySeconds is how far it reaches back.
	HistorySeconds int64 `json:"historySeconds,omitempty"`
}

// Overview returns the state of the broker. Its figures are from a [tally].
func (c *Core) Overview(ctx context.Context, from Caller, request OverviewRequest) (Overview, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return Overview{}, err
	}
	s, err := c.tally(ctx)
	if err != nil {
		return Overview{}, err
	}
	stats, options := &s.status.Store, c.store.Options()
	rule, failover := options.Retention, c.FailoverState()
	o := Overview{
		BrokerName: c.config.Name, Cluster: c.config.Cluster, StartedMillis: c.started.UnixMilli(), TakenMillis: s.taken.UnixMilli(),
		Totals: s.totals, PutRate: s.status.PutRate, GetRate: s.status.GetRate, Connections: s.status.Connections,
		Timers: stats.Timers + stats.Delayed, Transactions: s.status.OpenTransactions,
		Disk: Disk{stats.DiskUsed, stats.DiskFree, stats.Appended - stats.LogStart, max(stats.Appended-stats.Synced, 0), options.FullPercent},
		Retention: Retention{
			MaxAgeSeconds: int64(rule.MaxAge / time.Second), MaxBytes: rule.MaxBytes, Hours: append([]int{}, rule.Hours...),
			EarlyPercent: rule.EarlyPercent, ForcePercent: rule.ForcePercent, ExpiredBytes: stats.ExpiredBytes, ForcedBytes: stats.ForcedBytes,
		},
		Replication: c.replication(failover), Recovery: recoveryOf(c.store.Recovery()),
		History: c.tallies.since(s.taken.UnixMilli() - 1000*min(request.HistorySeconds, 1<<32)),
	}
	if !stats.FirstTime.IsZero() {
		o.Retention.OldestMillis = stats.FirstTime.UnixMilli()
	}
	o.Problems = c.problems(&o, stats, failover)
	return o, nil
}

func (s *tallies) since(millis int64) []Point {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.history), func(p Point) bool { return p.Millis <= millis })
}

// replication does not use the tally, which may be from before an election.
func (c *Core) replication(failover *Failover) Replication {
	state, master, end := c.store.ReplicationStats(), c.store.Options().Replication.Master, c.store.Appended()
	r := Replication{Role: brokerconf.RoleName(silo.Role(state.Role)), LogEnd: end, Replicas: []Replica{}, Master: master, Following: state.Following}
	if state.Error != nil {
		r.Error = state.Error.Error()
	}
	for _, replica := range state.Replicas {
		r.Replicas = append(r.Replicas, Replica{replica.Addr.String(), max(end-replica.Confirmed, 0), replica.ID})
	}
	if failover != nil {
		r.Failover = new(membershipOf(failover))
		slices.SortFunc(r.Replicas, func(a, b Replica) int { return cmp.Compare(a.BrokerID, b.BrokerID) })
	}
	return r
}

func recoveryOf(report engine.Report) Recovery {
	r := Recovery{string(report.Exit), report.Records, float64(report.Elapsed.Microseconds()) / 1000, []Finding{}}
	for _, f := range report.Findings {
		r.Findings = append(r.Findings, Finding{f.Summary, f.Quarantine})
	}
	return r
}

// nearlyFull returns the percentage from which a disk is worth a warning. That must come before
// messages are deleted early or refused.
func nearlyFull(o *Overview) int {
	const withoutLimit, margin = 90, 5
	force, full := o.Retention.ForcePercent, o.Disk.FullPercent
	return cmp.Or(min(force, full), force, full, withoutLimit) - margin
}

type problemList []Problem

func (l *problemList) add(applies, severe bool, format string, args ...any) {
	if applies {
		*l = append(*l, Problem{severe, fmt.Sprintf(format, args...)})
	}
}

func (l *problemList) addHealth(health error) {
	l.add(health != nil, true, "The broker stores no messages: %v.", health)
}

func (l *problemList) worstFirst() []Problem {
	sorted := []Problem{}
	for _, severe := range []bool{true, false} {
		for _, p := range *l {
			if p.Severe == severe {
				sorted = append(sorted, p)
			}
		}
	}
	return sorted
}

func (c *Core) problems(o *Overview, stats *engine.Stats, failover *Failover) []Problem {
	var problems problemList
	add, health, role := problems.add, c.Health(), c.store.ReplicationStats().Role
	problems.addHealth(health)
	if failover != nil {
		c.addFailoverProblems(&problems, failover, health)
	} else {
		add(role == engine.RoleReplica && !o.Replication.Following && health == nil, true, "The replica is not connected to its master, and copies nothing. Check the master, and the network between them.")
		add(role == engine.RoleSyncMaster && len(o.Replication.Replicas) == 0, true, "No replica is connected, so sends are answered with SLAVE_NOT_AVAILABLE. Start the replica.")
	}
	add(c.damageLoggedAt.Load() > 0, true, "A read has met damage in the store, which the log names. Stop the broker, and run silo repair.")
	add(stats.ForcedBytes > 0, true, "The disk was so full that messages were removed before their time. Free space, or shorten the retention.")
	add(stats.Undeliverable > 0, false, "%d delayed, timed or leased messages could not be delivered. The log says why.", stats.Undeliverable)
	add(o.Disk.Percent() >= nearlyFull(o) && health == nil, false, "The disk is %d%% full. Free space, or shorten the retention.", o.Disk.Percent())
	add(role != engine.RoleReplica && c.Live().Permission&catalog.Write == 0, false, "The broker refuses sends, because brokerPermission is %d.", c.Live().Permission)
	return problems.worstFirst()
}
