package clustersim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/wiretest"
)

// audit lets the cluster come to rest, and compares what it holds with what the clients were told.
func (w *world) audit() error {
	w.trace.add("check", "the faults are over")
	w.load.ending.Store(true)
	if err := w.awaitWhole(); err != nil {
		return err
	}
	// What is still under way, due or invisible gets the time to show up, also for a second time.
	notify.Sleep(w.ctx, longestDelay+invisibleTime+2*w.skew)
	owed := w.await(patience, w.ledger.checkNothingIsOwed) // the log may show why it is, so this is reported last
	w.load.stop()

	log, err := w.awaitAgreement()
	if err != nil {
		return err
	}
	if err := errors.Join(w.ledger.checkSightings(log), w.ledger.checkDeliveries(log), w.ledger.checkDeletions(log), owed); err != nil {
		return err
	}
	if w.nameServers {
		return w.await(patience, w.checkRoutes)
	}
	return nil
}

// interimAudit finds what a later cut, deletion or lost disk would hide from the last one.
func (w *world) interimAudit() error {
	defer w.load.rest()()
	_, err := w.awaitAgreement()
	return err
}

// awaitAgreement waits until all brokers have the same log, and serve exactly its messages.
func (w *world) awaitAgreement() (log commitLog, err error) {
	err = w.await(patience, func() (err error) {
		if log, err = w.commonLog(); err != nil {
			return err
		}
		return w.checkQueues(log)
	})
	return log, err
}

// commitLog is a broker's records, in order.
type commitLog []record.Record

// at returns the first record from an offset on, or nil.
func (log commitLog) at(offset int64) record.Record {
	i, _ := slices.BinarySearchFunc(log, offset, func(r record.Record, offset int64) int { return int(r.LogOffset() - offset) })
	if i == len(log) {
		return nil
	}
	return log[i]
}

// queue returns what a queue must hold.
func (log commitLog) queue(q silo.Queue) (held []record.Record) {
	for _, r := range log {
		if r.Deletes() == q.Topic {
			held = nil
		} else if r.Queued() && r.Queue() == record.Queue(q) {
			held = append(held, r)
		}
	}
	return held
}

func describe(r record.Record) string {
	if r == nil {
		return "nothing"
	}
	return fmt.Sprintf("%q at log offset %d and offset %d of %v", idOf(r), r.LogOffset(), r.QueueOffset(), r.Queue())
}

// onCopy returns a context under which a copy of the node's disk is read.
func (n *node) onCopy() context.Context {
	n.mu.Lock()
	defer n.mu.Unlock()
	return hooks.WithFS(context.Background(), n.disk.Clone().Start(nil))
}

func (n *node) readLog() (log commitLog, err error) {
	for r, err := range silo.Dump(n.onCopy(), dataDir, nil) {
		if err != nil {
			return nil, fmt.Errorf("reading the log of %v: %w", n, err)
		}
		log = append(log, r.Bytes())
	}
	return log, nil
}

var errDiverged = errors.New("the logs have diverged")

// commonLog returns an error unless all brokers have the same records and epochs.
func (w *world) commonLog() (common commitLog, err error) {
	var epochs history
	var uneven error // a divergence says more, so the other brokers are compared first
	for i, n := range w.brokers {
		h, err := w.admin.history(n)
		if err != nil {
			return nil, err
		}
		log, err := n.readLog()
		if err != nil {
			return nil, err
		}
		if i == 0 {
			common, epochs = log, h
		}
		for j := range min(len(log), len(common)) {
			if !bytes.Equal(log[j], common[j]) {
				return nil, fmt.Errorf("%w: %v has %s, and %v has %s", errDiverged, w.brokers[0], describe(common[j]), n, describe(log[j]))
			}
		}
		if len(log) != len(common) || h.End != epochs.End || !slices.Equal(h.Epochs, epochs.Epochs) {
			uneven = fmt.Errorf("%v has %d records and %+v, but %v has %d and %+v", w.brokers[0], len(common), epochs, n, len(log), h)
		}
	}
	return common, uneven
}

// checkQueues pulls every queue from every broker.
func (w *world) checkQueues(log commitLog) error {
	for _, q := range append([]silo.Queue{jobs}, pulledQueues...) {
		want := log.queue(q)
		for _, n := range w.brokers {
			got, last := w.admin.pullAll(n, q)
			for i := range max(len(got), len(want)) {
				if served, logged := describe(element(got, i)), describe(element(want, i)); served != logged {
					return fmt.Errorf("as message %d of %v, %v serves %s, but its log has %s; its last answer was code %d %s", i, q, n, served, logged, last.Code, last.Remark)
				}
			}
		}
	}
	return nil
}

func element(all []record.Record, i int) record.Record {
	if i < len(all) {
		return all[i]
	}
	return nil
}

func (a *admin) pullAll(n *node, q silo.Queue) (all []record.Record, last *wire.Command) {
	for next := int64(0); ; next = number(last, "nextBeginOffset") {
		last = a.ask(a.world.ctx, n.address, adminTimeout, wiretest.Pull(q, int(next)))
		if last.Code == wire.Success {
			all = append(all, records(last)...)
		} else if number(last, "nextBeginOffset") <= next {
			return all, last
		}
	}
}

// checkRoutes asks each name server for the master.
func (w *world) checkRoutes() error {
	g, err := w.admin.group()
	if err != nil {
		return err
	}
	for _, address := range addresses(w.brokers, nameServerPort) {
		answer := w.admin.ask(w.ctx, address, adminTimeout, wiretest.Request(wire.Route, "", "topic", ordersTopic))
		if route := strings.ReplaceAll(string(answer.Body), `"`, ""); !strings.Contains(route, "0:"+g.master.address) {
			return fmt.Errorf("the master is %v, but the name server %s answers with code %d %s", g.master, address, answer.Code, answer.Body)
		}
	}
	return nil
}

func (l *ledger) checkSightings(log commitLog) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range slices.Concat(l.sends, slices.Collect(maps.Values(l.inLog)), slices.Collect(maps.Values(l.inQueue))) {
		r := log.at(s.logOffset)
		if r == nil || r.LogOffset() != s.logOffset || idOf(r) != s.id || s.queue.Topic != "" && (r.Queue() != record.Queue(s.queue) || r.QueueOffset() != s.queueOffset) {
			return fmt.Errorf("a message is lost: at %v, %v; the log has %s", s.at.Sub(l.world.trace.began), s, describe(r))
		}
	}
	return nil
}

// checkNothingIsOwed requires that consumers have got what was acknowledged and had to wait.
func (l *ledger) checkNothingIsOwed() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	served := map[string]bool{}
	for _, s := range l.inQueue {
		served[s.id] = true
	}
	for _, s := range l.sends {
		if kind := kindOf(s.id); kind == job && !l.done[s.id] || kind != rolledBack && kind != plain && !served[s.id] {
			return fmt.Errorf("a message is never delivered: %v", s)
		}
	}
	return nil
}

// checkDeliveries requires that no message has reached its queue twice, and none that was rolled back.
func (l *ledger) checkDeliveries(log commitLog) error {
	seen := map[string]record.Record{}
	for _, q := range append([]silo.Queue{jobs}, pulledQueues...) {
		for _, r := range log.queue(q) {
			if id := idOf(r); seen[id] != nil {
				return fmt.Errorf("a message is delivered twice: %s, and %s", describe(seen[id]), describe(r))
			} else if kindOf(id) == rolledBack {
				return fmt.Errorf("a transaction is delivered though it was rolled back: %s", describe(r))
			}
			seen[idOf(r)] = r
		}
	}
	l.world.count(deliveries, len(log.queue(later)))
	return nil
}

// checkDeletions requires that the log deletes only what a client has asked for, and all that it was promised.
func (l *ledger) checkDeletions(log commitLog) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	allowed, last := l.deletions, int64(-1)
	for _, r := range log {
		if topic := r.Deletes(); topic == sideTopic && allowed > 0 {
			allowed, last = allowed-1, r.LogOffset()
		} else if topic != "" && !record.IsRetryOrDead(topic) {
			return fmt.Errorf("nobody has asked for the deletion of %s at log offset %d", topic, r.LogOffset())
		}
	}
	for _, s := range l.sends {
		if s.queue == side && s.at.Before(l.lastDeleted) && s.logOffset > last {
			return fmt.Errorf("a deletion is lost: %v, before the deletion that was asked for at %v", s, l.lastDeleted.Sub(l.world.trace.began))
		}
	}
	return nil
}

// stopAndVerify stops every server cleanly, and verifies the brokers' stores.
func (w *world) stopAndVerify() error {
	for _, n := range w.nodes() {
		n.current().stop()
	}
	for _, n := range w.nodes() {
		if err := n.current().awaitEnd(); err != nil {
			return err
		}
	}
	for _, n := range w.brokers {
		report, err := silo.Verify(n.onCopy(), dataDir, &silo.Options{DelayLevels: []time.Duration{time.Second, longestDelay}})
		if err != nil {
			return fmt.Errorf("verifying %v: %w", n, err)
		}
		if report.Cure() != "" {
			return fmt.Errorf("the store of %v is damaged: %+v", n, report.Findings)
		}
	}
	return nil
}
