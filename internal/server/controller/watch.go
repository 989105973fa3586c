package controller

import (
	"errors"
	"maps"
	"sync"
	"time"
)

const (
	// masterlessTime is how long a group is without a master before that is logged.
	masterlessTime = 3 * time.Second
	pruneInterval  = time.Minute
)

// watcher starts the elections that nobody asks for.
type watcher struct {
	*Controller
	busy       sync.Map // the names of the groups for which it has a command under way
	masterless map[groupEpoch]*vacancy
}

type groupEpoch struct {
	name  string
	epoch int
}

// vacancy has times on the listening clock.
type vacancy struct {
	since, lastSeen time.Duration
	logged          bool
}

func (c *Controller) watch() {
	w := &watcher{Controller: c, masterless: map[groupEpoch]*vacancy{}}
	look, prune := time.NewTicker(lookInterval), time.NewTicker(pruneInterval)
	defer look.Stop()
	defer prune.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-prune.C:
			c.liveness.prune()
		case <-look.C:
		case <-c.changed:
		}
		now := c.liveness.look()
		if term, leading := c.node.leading(); leading {
			for _, g := range c.machine.groups() {
				w.check(term, g, now)
			}
		}
		maps.DeleteFunc(w.masterless, func(_ groupEpoch, v *vacancy) bool { return v.lastSeen != now })
	}
}

func (w *watcher) check(term uint64, g Group, now time.Duration) {
	if g.MasterEpoch == 0 {
		return
	}
	if g.Master != 0 {
		master := w.liveness.presence(g, g.Master)
		if millis := master.timeout.Milliseconds(); master.alive && millis != g.Brokers[g.Master].TimeoutMillis {
			w.start(command{Term: term, Group: g.Name, UpdateBroker: &updateBroker{ID: g.Master, TimeoutMillis: millis}})
		}
		if !master.dead {
			return
		}
	}
	election := &elect{Seen: w.liveness.sight(g)}
	after, err := election.decide(g, w.machine.settings())
	if after.MasterEpoch != g.MasterEpoch {
		w.start(command{Term: term, Group: g.Name, Elect: election})
	} else if errors.Is(err, ErrNoCandidate) {
		w.reportVacancy(g, now, err)
	}
}

// start proposes in the background, so that the elections of many groups share their disk syncs.
func (w *watcher) start(c command) {
	if _, busy := w.busy.LoadOrStore(c.Group, true); busy {
		return
	}
	w.running.Go(func() {
		_, err := w.propose(w.ctx, c)
		w.busy.Delete(c.Group)
		if err == nil || errors.Is(err, ErrNoCandidate) {
			w.changed.Ring() // for what has happened meanwhile; a failure waits for the next look
		}
	})
}

func (w *watcher) reportVacancy(g Group, now time.Duration, cause error) {
	key := groupEpoch{g.Name, g.MasterEpoch}
	v := w.masterless[key]
	if v == nil {
		v = &vacancy{since: now}
		w.masterless[key] = v
	}
	v.lastSeen = now
	if !v.logged && now-v.since >= masterlessTime {
		v.logged = true
		w.logger.Error("a group has no master, and takes no messages", "group", g.Name, "reason", cause)
	}
}
