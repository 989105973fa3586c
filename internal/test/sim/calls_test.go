package sim

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/silo/silo"
)

// A verb is a kind of call to the timers or the leases.
type verb string

const (
	verbPut         verb = "put"
	verbRecall      verb = "recall"
	verbTooLate     verb = "refused recall"
	verbReceive     verb = "receive"
	verbAck         verb = "ack"
	verbRetry       verb = "retry"
	verbResend      verb = "resend"
	verbCommit      verb = "commit"
	verbDeleteGroup verb = "deletion of the group"
)

// A request is what a call asks for. Each verb uses only some of the fields.
type request struct {
	verb  verb
	group string
	key   string         // of the message that is put or recalled
	job   silo.LogOffset // of the job or dead letter
}

// A call is a request that a client has made. Each record that needs a reason must have a
// call, and each call that was acknowledged must have a record.
type call struct {
	request
	from, to silo.LogOffset // its record lies in between
	logStart silo.LogOffset // when it returned
	fate     fate
	returned bool // without an error

	message   silo.Message // of a put
	receipt   silo.Receipt
	attempt   int       // of a job that was received
	notBefore time.Time // of a retry
	queue     silo.Queue
	next      silo.QueueOffset // of a commit
}

const endless = silo.LogOffset(math.MaxInt64)

func (c *call) String() string {
	return fmt.Sprintf("the %s (%s%s, job at %d; %v; between log offsets %d and %d)", c.verb, c.group, c.key, c.job, c.fate, c.from, c.to)
}

func (c *call) spans(offset silo.LogOffset) bool { return c.from <= offset && offset < c.to }

// hasRecord reports whether the call always appends a record when it succeeds.
func (c *call) hasRecord() bool {
	return c.verb != verbCommit && c.verb != verbDeleteGroup && c.verb != verbTooLate
}

// calls is in the order in which they began.
type calls []*call

func (all *calls) begin(store *silo.Store, r request) *call {
	c := &call{request: r, from: appended(store), to: endless, fate: possible}
	*all = append(*all, c)
	return c
}

// end records a call's result, and what that promises.
func (c *call) end(store *silo.Store, err error, promise fate) {
	switch {
	case err == nil:
		c.returned, c.to, c.fate, c.logStart = true, appended(store), promise, logStart(store)
	case c.hasRecord() && !errors.Is(err, silo.ErrMaybeStored):
		c.fate = gone
	}
}

// upTo returns copies of the calls, for a log that has only the records before end.
func (all calls) upTo(end silo.LogOffset) (copies calls) {
	for _, original := range all {
		c := *original
		if c.to > end {
			c.to, c.fate, c.returned = end, min(c.fate, possible), false
		}
		copies = append(copies, &c)
	}
	return copies
}

// adoptCalls checks the log that a newly opened store shows, and keeps the calls that have left their mark on it.
func (w *world) adoptCalls(log *shown, promise fate) error {
	m, err := w.modelOf(log)
	if err != nil {
		return err
	}
	w.events = m.seen
	w.calls = slices.DeleteFunc(w.calls, func(c *call) bool { return c.fate == gone || c.hasRecord() && !m.done[c] }).upTo(log.end)
	for _, c := range w.calls {
		if c.hasRecord() {
			c.fate, c.returned = max(c.fate, promise), true
		}
	}
	return nil
}

// pending returns a function that records that all that has been acknowledged by now is durable.
func (w *world) pending() (madeDurable func()) {
	entries, returned := w.placed(), slices.DeleteFunc(slices.Clone(w.calls), func(c *call) bool { return !c.returned })
	return func() {
		for _, e := range entries {
			e.fate = survivesPower
		}
		for _, c := range returned {
			c.fate = survivesPower
		}
	}
}

func (all calls) loseCache() {
	for _, c := range all {
		if c.fate == survivesKill {
			c.fate = possible
		}
	}
}
