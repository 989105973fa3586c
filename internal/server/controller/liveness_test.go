package controller

import (
	"testing"
	"testing/synctest"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

const testTimeout = 3 * time.Second

var trio = Group{Cluster: "c", Name: "a", Brokers: map[int64]Broker{1: {TimeoutMillis: testTimeout.Milliseconds()}, 2: {}, 3: {}}}

func heartbeat(id int64, connection Connection) Heartbeat {
	return Heartbeat{Cluster: "c", Group: "a", ID: id, Timeout: testTimeout, Connection: connection, Direct: true}
}

func TestWhenABrokerIsDead(t *testing.T) {
	type step func(*liveness)
	beat := func(connection string) step { return func(l *liveness) { _, _ = l.beat(heartbeat(1, connection)) } }
	hangUp := func(connection string) step { return func(l *liveness) { l.disconnect(connection) } }
	pause := func(*liveness) { time.Sleep(time.Minute) }
	listen := func(l *liveness) {
		for range 15 * time.Second / lookInterval {
			time.Sleep(lookInterval)
			l.look()
		}
	}
	lead, prune := (*liveness).becomeLeader, (*liveness).prune
	for name, test := range map[string]struct {
		steps []step
		want  time.Duration // after the last step
	}{
		"silence":                            {[]step{listen, beat("x")}, testTimeout},
		"a closed connection":                {[]step{listen, beat("x"), hangUp("x")}, 0},
		"a replaced connection":              {[]step{beat("x"), beat("y"), hangUp("x")}, testTimeout},
		"a late heartbeat on a replaced one": {[]step{beat("x"), beat("y"), beat("x"), hangUp("x")}, testTimeout},
		"a restart of this node":             {nil, testTimeout},
		"a new leader":                       {[]step{beat("x"), listen, lead}, testTimeout},
		"a new leader that saw the close":    {[]step{beat("x"), hangUp("x"), listen, lead}, redialTime},
		"a close under a new leader":         {[]step{listen, lead, beat("x"), hangUp("x")}, 0},
		"a pause of this node":               {[]step{beat("x"), pause}, testTimeout - maxStep},
		"a close during the pause":           {[]step{beat("x"), pause, beat("x"), hangUp("x")}, redialTime},
		"a pruned heartbeat":                 {[]step{beat("x"), listen, prune}, 0},
		"a first master that is not heard":   {[]step{listen, func(l *liveness) { l.expect(trio, 1) }}, testTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLiveness()
				for _, step := range test.steps {
					step(l)
				}
				start := time.Now()
				for !l.presence(trio, 1).dead && time.Since(start) < time.Minute {
					time.Sleep(lookInterval)
				}
				st.WantEqual(t, "the time until it is dead", time.Since(start), test.want)
			})
		})
	}
}

func TestCandidatesAreRanked(t *testing.T) {
	for name, change := range map[string]func(*Heartbeat){
		"epoch":    func(h *Heartbeat) { h.LogEpoch, h.LogEnd, h.Priority = 1, -1, 1 },
		"length":   func(h *Heartbeat) { h.LogEnd, h.Priority = 1, 1 },
		"priority": func(h *Heartbeat) { h.Priority = -1 },
	} {
		l, best := newLiveness(), heartbeat(3, "z")
		change(&best)
		for _, h := range []Heartbeat{heartbeat(1, "x"), heartbeat(2, "y"), best} {
			_, err := l.beat(h)
			st.Must(t, err)
		}
		st.WantEqual(t, "the order by "+name, l.sight(trio).Alive, ids(3, 1, 2))
	}
}
