package controller

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/fault"
)

const (
	// defaultTimeout is RocketMQ's, for a broker that has named none.
	defaultTimeout = 10 * time.Second
	// lookInterval is how often the heartbeats are checked.
	lookInterval = 25 * time.Millisecond
	// maxStep is the most that the listening clock advances between two looks.
	maxStep = 4 * lookInterval
	// longStall is a stall of this node during which a broker may have given up its connection,
	// and redialTime is how long that broker then gets to be heard on a new one.
	longStall  = time.Second
	redialTime = 1500 * time.Millisecond

	maxPulses = maxGroups * maxBrokersPerGroup
)

// A Connection carries a broker's heartbeats. The controller only compares it, and hands it back.
type Connection any

// Heartbeat is a broker's sign of life.
type Heartbeat struct {
	Cluster, Group string
	ID             int64
	// Timeout is the silence after which it counts as dead. Zero means 10 s.
	Timeout time.Duration
	// The highest LogEpoch wins an election, then the highest LogEnd, and then the lowest Priority.
	LogEpoch int
	LogEnd   int64
	Priority int

	Connection Connection
	// Direct says that the broker takes requests over Connection.
	Direct bool
}

type brokerKey struct {
	cluster, group string
	id             int64
}

// pulse is a broker's last heartbeat. Its times are on the listening clock.
type pulse struct {
	Heartbeat
	heard    bool // if not, the broker is only expected since the time at
	at       time.Duration
	closed   bool
	closedAt time.Duration
}

// liveness tells which brokers are alive. Each node has its own.
//
// A broker's silence counts only while this node could have heard it. So time is measured on a
// listening clock, which all but stands still while the process is paused or starved, and a
// node that becomes the leader gives every broker one whole timeout.
type liveness struct {
	mu          sync.Mutex
	pulses      map[brokerKey]*pulse
	connections map[Connection]uint64 // numbered in the order of their first heartbeats
	numbered    uint64

	looked   time.Time     // when the clock was last advanced
	now      time.Duration // the listening clock
	ledAt    time.Duration // when this node last became the leader
	redialBy time.Duration // before this, a closed connection may be due to a stall of this node
}

func newLiveness() *liveness {
	return &liveness{pulses: map[brokerKey]*pulse{}, connections: map[Connection]uint64{}, looked: time.Now()}
}

// lock also advances the clock, so that whoever runs first after a stall notices it.
func (l *liveness) lock() {
	l.mu.Lock()
	now := time.Now()
	gap := now.Sub(l.looked)
	l.looked = now
	l.now += min(gap, maxStep)
	if gap >= longStall {
		l.redialBy = l.now + redialTime
	}
}

// look must be called every lookInterval. It returns the listening clock.
func (l *liveness) look() time.Duration {
	l.lock()
	defer l.mu.Unlock()
	return l.now
}

func (l *liveness) becomeLeader() {
	l.lock()
	defer l.mu.Unlock()
	l.ledAt = l.now
}

// beat records a heartbeat, and reports whether the broker has come alive with it.
func (l *liveness) beat(h Heartbeat) (revived bool, err error) {
	l.lock()
	defer l.mu.Unlock()
	key := brokerKey{h.Cluster, h.Group, h.ID}
	old := l.pulses[key]
	if old == nil && len(l.pulses) >= maxPulses {
		return false, fault.Invalid("the controller has heartbeats of %d brokers, which is the limit", maxPulses)
	}
	if l.connections[h.Connection] == 0 {
		l.numbered++
		l.connections[h.Connection] = l.numbered
	}
	if old != nil && l.connections[old.Connection] > l.connections[h.Connection] {
		old.at = l.now // a late heartbeat on a connection that the broker has replaced
		return false, nil
	}
	h.Timeout = cmp.Or(h.Timeout, defaultTimeout)
	l.pulses[key] = &pulse{Heartbeat: h, heard: true, at: l.now}
	return old == nil || !l.recent(old), nil
}

// expect gives a broker one timeout from now to be heard, unless it is being heard.
func (l *liveness) expect(g Group, id int64) {
	l.lock()
	defer l.mu.Unlock()
	if p := l.pulseOf(g, id); !l.recent(p) {
		l.pulses[brokerKey{g.Cluster, g.Name, id}] = &pulse{Heartbeat: Heartbeat{Timeout: p.Timeout}, at: l.now}
	}
}

// disconnect reports whether the connection has carried heartbeats.
func (l *liveness) disconnect(c Connection) bool {
	l.lock()
	defer l.mu.Unlock()
	if l.connections[c] == 0 {
		return false
	}
	delete(l.connections, c)
	for _, p := range l.pulses {
		if p.Connection == c {
			p.Connection, p.closed, p.closedAt = nil, true, l.now
		}
	}
	return true
}

// prune drops the heartbeats that have run out. Such a broker stays dead, since it is then one that
// was never heard by a node that has been the leader for longer than its timeout.
func (l *liveness) prune() {
	l.lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.pulses, func(_ brokerKey, p *pulse) bool { return l.now > max(p.at, l.ledAt)+p.Timeout+defaultTimeout })
}

func (l *liveness) pulseOf(g Group, id int64) *pulse {
	if p := l.pulses[brokerKey{g.Cluster, g.Name, id}]; p != nil {
		return p
	}
	return &pulse{Heartbeat: Heartbeat{Timeout: cmp.Or(time.Duration(g.Brokers[id].TimeoutMillis)*time.Millisecond, defaultTimeout)}}
}

func (l *liveness) dead(p *pulse) bool {
	if l.now >= max(p.at, l.ledAt)+p.Timeout {
		return true
	}
	if p.closedAt < l.ledAt && l.now < l.ledAt+redialTime {
		return false // this node may have been cut off when the connection closed
	}
	return p.closed && l.now >= l.redialBy
}

// recent is the condition for being elected. An election leaves the winner alone in the
// in-sync set, so it must not go to a broker that fell silent together with the master.
func (l *liveness) recent(p *pulse) bool {
	return p.heard && !p.closed && l.now <= p.at+p.Timeout/2
}

func (l *liveness) sight(g Group) sighting {
	l.lock()
	defer l.mu.Unlock()
	seen := sighting{MasterEpoch: g.MasterEpoch}
	for _, id := range g.IDs() {
		if p := l.pulseOf(g, id); l.recent(p) {
			seen.Alive = append(seen.Alive, id)
		} else if !l.dead(p) {
			seen.Unsure = append(seen.Unsure, id)
		}
	}
	slices.SortStableFunc(seen.Alive, func(x, y int64) int {
		a, b := l.pulseOf(g, x), l.pulseOf(g, y)
		return cmp.Or(cmp.Compare(b.LogEpoch, a.LogEpoch), cmp.Compare(b.LogEnd, a.LogEnd), cmp.Compare(a.Priority, b.Priority))
	})
	return seen
}

// presence is what is known of one broker.
type presence struct {
	// Both are false for a broker that this node has had no chance to hear.
	alive, dead bool
	timeout     time.Duration
	direct      Connection // nil unless it takes requests over its connection
}

func (l *liveness) presence(g Group, id int64) presence {
	l.lock()
	defer l.mu.Unlock()
	p := l.pulseOf(g, id)
	is := presence{dead: l.dead(p), timeout: p.Timeout}
	is.alive = p.heard && !p.closed && l.now < p.at+p.Timeout
	if p.Direct {
		is.direct = p.Connection
	}
	return is
}
