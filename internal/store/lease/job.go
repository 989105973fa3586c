package lease

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// This file is what a master keeps in memory to hand out messages. It is made again from
// the cursors whenever the store begins to lead. Everything but alarms needs the lock.

// delivery is that part of a subscription.
type delivery struct {
	// A turn is held by the one receiver that waits for a message, and the other idle ones wait
	// for it. So a new message wakes one goroutine, however many share the group.
	turns   map[int]chan struct{} // by the queue that the receivers ask for, or AllQueues
	changed notify.Signal         // a job may have become available

	running   *suspects // the service's
	receivers int
	loops     int    // those of them that are loops over Receive, and must agree on their options
	maxLeased int    // of the loops
	filter    filter // of the receiver that joined last
	filters   int    // how often that has changed
	started   bool   // the jobs are in lines if, and only if, filter is ordered
	drops     int    // how often the group has been deleted
	abandoned bool   // the log has leases of an earlier master, and no opAbandon yet

	restoring []*cursor // those with tried messages that have not been scanned
	lap       []*cursor // those that have yet to have their turn
	ready     []*job
	suspects  []*job // the suspects that are ready, with those that must run alone first
	jobs      int    // in all cursors
	leased    int    // of those

	grants  map[string]*grant // by attempt id, those whose response may have been lost
	lastAck record.Span       // the record of the last acknowledgement by a receipt
}

// scan is that part of a cursor.
type scan struct {
	triedEnd int64             // the offset after the last message that had been tried when the scan started
	next     int64             // each earlier message is settled, or has a job
	jobs     map[int64]*job    // by offset
	leased   int               // of those
	lines    map[string][]*job // in an ordered subscription, the jobs of each message group

	acked record.Spans // the latest acknowledgements by receipts, so that one can be repeated

	// After a failed read, the scan pauses.
	pausedUntil time.Time
	failures    int
}

// A job is a message that has been scanned, and is not settled.
type job struct {
	cursor *cursor
	offset int64
	entry  consumequeue.Entry
	line   string // its message group, if that keeps its order
	// A suspect was leased when the process ended, and may have killed it. Its last attempt
	// runs alone: beside no other suspect of the store, and no other job of its subscription.
	suspect, alone bool

	lease    *terms    // nil unless it is leased
	until    time.Time // the end of its lease or of its wait, or zero
	alarm    *time.Timer
	failures int // to read it
	ended    bool
}

func (c *cursor) newJob(offset int64, entry consumequeue.Entry) *job {
	j := &job{cursor: c, offset: offset, entry: entry}
	c.jobs[offset] = j
	c.sub.jobs++
	return j
}

// join puts a job at the end of a message group's line, and reports whether it is the first.
func (j *job) join(line string) bool {
	c := j.cursor
	if j.line = line; line == "" {
		return true
	} else if c.lines == nil {
		c.lines = map[string][]*job{}
	}
	c.lines[line] = append(c.lines[line], j)
	return len(c.lines[line]) == 1
}

// makeReady offers a job to the receivers.
func (j *job) makeReady() {
	sub := j.cursor.sub
	j.until = time.Time{}
	switch {
	case j.alone:
		sub.suspects = slices.Insert(sub.suspects, 0, j)
	case j.suspect:
		sub.suspects = append(sub.suspects, j)
	default:
		sub.ready = append(sub.ready, j)
	}
	sub.changed.Notify()
}

// beginLease leases a job.
func (j *job) beginLease(t *terms) {
	j.lease = t
	j.cursor.sub.leased++
	j.cursor.leased++
	if j.suspect {
		j.cursor.sub.running.enter(j)
	}
}

// endLease ends a job's lease or wait.
func (j *job) endLease() {
	sub := j.cursor.sub
	if j.alarm != nil {
		j.alarm.Stop()
	}
	if j.lease != nil {
		sub.leased--
		j.cursor.leased--
		j.lease.leaveGrant()
		if j.suspect {
			sub.running.leave(j)
		}
	}
	j.suspect, j.alone = false, false
	j.lease, j.until = nil, time.Time{}
	sub.changed.Notify()
}

// end forgets a job, and lets the next one of its line go.
func (j *job) end() {
	c := j.cursor
	j.endLease()
	j.ended = true
	delete(c.jobs, j.offset)
	c.sub.jobs--
	line := c.lines[j.line]
	if len(line) == 0 || line[0] != j {
		return
	}
	for len(line) > 0 && line[0].ended {
		line[0], line = nil, line[1:]
	}
	if len(line) == 0 {
		delete(c.lines, j.line)
	} else if c.lines[j.line] = line; line[0].lease == nil {
		line[0].makeReady()
	}
}

func (c *cursor) endJobsIn(from, to int64) {
	if to-from <= int64(len(c.jobs)) {
		for offset := from; offset < to; offset++ {
			if j := c.jobs[offset]; j != nil {
				j.end()
			}
		}
		return
	}
	for _, offset := range slices.Sorted(maps.Keys(c.jobs)) {
		if from <= offset && offset < to {
			c.jobs[offset].end()
		}
	}
}

// endJobs ends all the jobs, and makes the scan start again.
func (c *cursor) endJobs() { c.rewind(func(*job) bool { return true }) }

// rewind makes the scan start again, and ends the jobs that ends selects.
func (c *cursor) rewind(ends func(*job) bool) {
	c.scan = scan{jobs: c.jobs, leased: c.leased}
	for _, j := range c.jobs {
		if j.line = ""; ends(j) {
			j.end()
		}
	}
	c.sub.changed.Notify()
}

// start makes the subscription deliver by its filter. Leases stay as they are.
func (sub *subscription) start() {
	sub.started = true
	sub.ready, sub.suspects, sub.lap, sub.restoring = nil, nil, nil, nil
	for _, id := range slices.Sorted(maps.Keys(sub.Cursors)) {
		c := sub.Cursors[id]
		c.rewind(func(j *job) bool { return j.lease == nil })
		for offset := range c.Tried {
			c.triedEnd = max(c.triedEnd, offset+1)
		}
		if len(c.Tried) > 0 {
			sub.restoring = append(sub.restoring, c)
		}
	}
}

// suspects tracks the store's suspects that are leased.
type suspects struct {
	leased int
	alone  *job
	left   notify.Signal // the lease of one has ended
}

func (s *suspects) enter(j *job) {
	s.leased++
	if j.alone {
		s.alone = j
	}
}

func (s *suspects) leave(j *job) {
	s.leased--
	if s.alone == j {
		s.alone = nil
	}
	s.left.Notify()
}

// stillReady reports whether a job that was made ready has neither ended since, nor been
// leased by a receipt. If it is made ready again, it is listed again.
func (j *job) stillReady() bool { return !j.ended && j.until.IsZero() }

// first returns the first job of a list that is still ready, and drops those before it.
func first(jobs *[]*job) *job {
	for len(*jobs) > 0 && !(*jobs)[0].stillReady() {
		dropFirst(jobs)
	}
	if len(*jobs) == 0 {
		return nil
	}
	return (*jobs)[0]
}

func dropFirst(jobs *[]*job) { (*jobs)[0], *jobs = nil, (*jobs)[1:] }

// alarms collects the jobs whose time has come, for the service's goroutine.
type alarms struct {
	mu   sync.Mutex
	jobs []*job
	bell notify.Bell
}

// set makes the job's alarm ring at a time.
func (a *alarms) set(j *job, at time.Time) {
	if j.alarm != nil {
		j.alarm.Reset(time.Until(at))
		return
	}
	j.alarm = time.AfterFunc(time.Until(at), func() {
		a.mu.Lock()
		a.jobs = append(a.jobs, j)
		a.mu.Unlock()
		a.bell.Ring()
	})
}

// hold makes a job's lease, or else its wait, last until a time.
func (a *alarms) hold(j *job, until time.Time) {
	j.until = until
	a.set(j, until)
}

func (a *alarms) take() []*job {
	a.mu.Lock()
	defer a.mu.Unlock()
	jobs := a.jobs
	a.jobs = nil
	return jobs
}
