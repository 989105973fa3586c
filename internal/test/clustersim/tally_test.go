package clustersim

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
)

// An event is something that a run counts.
type event int

const (
	// A failover is a master epoch that some broker has led, other than the first.
	syncFailovers event = iota
	masterChanges
	asyncFailovers
	cuts
	ackedSends
	reads
	deliveries
	ackedJobs
	deletions
	kills
	powerCuts
	stops
	pauses
	partitions
	switches
	lostDisks
	diskErrors
	stalls
	trapped
	events
)

var eventNames = [events]string{
	syncFailovers: "failovers under sync flush", masterChanges: "of them to another broker", asyncFailovers: "failovers under async flush",
	cuts: "logs cut", ackedSends: "sends acknowledged", reads: "messages read", deliveries: "delays, timers and commits delivered",
	ackedJobs: "pops acknowledged", deletions: "topics deleted", kills: "kills", powerCuts: "power cuts", stops: "clean stops", pauses: "pauses",
	partitions: "partitions", switches: "planned switches", stalls: "disks stalled", diskErrors: "failing disks", lostDisks: "disks lost", trapped: "faults at a chosen call",
}

type tally [events]int

func (t *tally) add(more *tally) {
	for e, n := range more {
		t[e] += n
	}
}

func (t *tally) String() string {
	var parts []string
	for e, n := range t {
		if event(e) != stalls || *slowDisks {
			parts = append(parts, fmt.Sprint(n, " ", eventNames[e]))
		}
	}
	return strings.Join(parts, ", ")
}

func (w *world) count(e event, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally[e] += n
}

// observe learns of promotions and cuts from a server's log. Asking would miss the short terms.
func (w *world) observe(n *node, message string, attrs []slog.Attr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, attr := range attrs {
		switch {
		case attr.Key == "kind" && attr.Value.String() == "cut":
			w.tally[cuts]++
		case attr.Key == "masterEpoch" && message == "the broker is the master":
			epoch := attr.Value.Int64()
			if other := w.masters[epoch]; other != nil {
				w.fail(fmt.Errorf("epoch %d is led twice: by %v, and now by %v", epoch, other, n))
			}
			w.masters[epoch] = n
		}
	}
}

func (w *world) countFailovers() error {
	if len(w.masters) == 0 {
		return errors.New("no broker has logged that it is the master; if that line has changed, change observe too")
	}
	epochs := slices.Sorted(maps.Keys(w.masters))
	if w.async {
		w.count(asyncFailovers, len(epochs)-1)
		return nil
	}
	w.count(syncFailovers, len(epochs)-1)
	for i, epoch := range epochs[1:] {
		if w.masters[epoch] != w.masters[epochs[i]] {
			w.count(masterChanges, 1)
		}
	}
	return nil
}
