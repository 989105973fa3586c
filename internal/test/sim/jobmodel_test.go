package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

// The numbers in the log, as docs/formats.md gives them.
const (
	opBegin = iota + 1
	opSettle
	opLease
	opLeaseLast
	opRelease
	opAbandon
	opDrop
	opRewind

	retryQueue, deadQueue = -1, -2
)

type subscription struct{ group, topic string }

func (s subscription) queue(id int) silo.Queue {
	if id == retryQueue {
		return silo.Queue{Topic: "%RETRY%" + s.group + "_" + s.topic}
	}
	return silo.Queue{Topic: s.topic, ID: id}
}

func (s subscription) deadLetters() subscription { return subscription{s.group, "%DLQ%" + s.group} }

func ownerOf(r silo.Record) subscription {
	return subscription{r.Property(record.PropertyOriginGroup), r.Property(record.PropertyRetryTopic)}
}

// A reader is a subscription's progress.
type reader struct {
	subscription
	options   silo.ReceiveOptions
	jobs      map[*message]*job
	lastOp    map[int]silo.LogOffset    // for each queue that it has begun
	retries   map[silo.LogOffset]*retry // by movedAt
	deletedAt silo.LogOffset            // its group or topic
}

// A retry is a copy of a job, which is in the retry topic or waits for it.
type retry struct {
	origin *message // nil if it is a dead letter that has been sent again
	duty   duty
	ended  bool // by a deletion or a rewind
}

// A job is a message as one group sees it.
type job struct {
	*message
	duty                     duty
	attempts                 int // or unknown
	tried, leased, abandoned bool
}

const unknown = -1

func (j *job) String() string {
	return fmt.Sprintf("the job %v (%v offset %d, log offset %d, after %d attempts)", j.Keys(), j.Queue, j.QueueOffset, j.LogOffset, j.attempts)
}

func (m *model) reader(sub subscription) *reader {
	if m.readers[sub] == nil {
		m.readers[sub] = &reader{subscription: sub, jobs: map[*message]*job{}, lastOp: map[int]silo.LogOffset{}, retries: map[silo.LogOffset]*retry{}}
		for _, known := range m.subscriptions {
			if known.subscription == sub {
				m.readers[sub].options = known.options
			}
		}
	}
	return m.readers[sub]
}

func (r *reader) job(msg *message) *job {
	if r.jobs[msg] == nil {
		r.jobs[msg] = &job{message: msg}
		r.jobs[msg].restart(owed)
	}
	return r.jobs[msg]
}

func (j *job) restart(d duty) {
	*j = job{message: j.message, duty: d, attempts: int(raw(j.Record).ReconsumeTimes())}
	if j.lost && d == owed {
		j.duty = optional
	}
}

// jobsIn returns a reader's jobs in one queue, in order.
func (m *model) jobsIn(r *reader, id int) (jobs []*job) {
	for _, msg := range m.queues[r.queue(id)] {
		jobs = append(jobs, r.job(msg))
	}
	return jobs
}

func (m *model) jobAt(r *reader, id int, offset silo.QueueOffset) (*job, error) {
	for _, msg := range m.queues[r.queue(id)] {
		if msg.QueueOffset == offset {
			return r.job(msg), nil
		}
	}
	return nil, fmt.Errorf("%v has no message at offset %d", r.queue(id), offset)
}

// clear applies the deletion of a reader's group or topic at a log offset.
func (m *model) clear(r *reader, at silo.LogOffset) {
	r.deletedAt = at
	for _, retry := range r.retries {
		m.endRetry(retry, at)
	}
	clear(r.lastOp)
	if m.lost {
		r.blur()
	} else {
		clear(r.jobs)
	}
}

// endRetry applies a deletion or a rewind at a log offset. The retry itself can outlast that
// record if it has fired meanwhile, or if a crash has kept its timer from being discarded.
// The store then forgets the reason once the record has expired, and the job may come again.
func (m *model) endRetry(r *retry, at silo.LogOffset) {
	r.ended = true
	if m.lost || at < m.mayBeExpired {
		r.duty = max(r.duty, optional)
	} else {
		r.duty = over
	}
}

// blur lets settled jobs come again, with any number of attempts.
func (r *reader) blur() {
	for _, j := range r.jobs {
		j.duty, j.attempts, j.leased = min(j.duty, optional), unknown, false
	}
}

func movedAt(r silo.Record) silo.LogOffset {
	moved, _ := raw(r).Properties().Int(record.PropertyMoved)
	return silo.LogOffset(moved)
}

// retryDuty says whether a retry is the reader's to deliver.
func (r *reader) retryDuty(rec silo.Record) duty {
	if ownerOf(rec) != r.subscription {
		return over
	}
	return r.retries[movedAt(rec)].duty
}

// dutyOf says whether the reader's receivers are to get a job.
func (r *reader) dutyOf(j *job) duty {
	if j.Queue == r.queue(retryQueue) {
		return max(j.duty, r.retryDuty(j.Record))
	} else if len(r.options.Tags) > 0 && !slices.Contains(r.options.Tags, j.Tag()) {
		return over
	}
	return j.duty
}

// takeOver applies a visit by RocketMQ, after which only the consumer offsets count.
func (m *model) takeOver() {
	m.blurred = true
	for _, r := range m.readers {
		clear(r.lastOp)
		r.blur()
		for _, retry := range r.retries {
			retry.duty = min(retry.duty, optional)
		}
	}
}

type op struct{ kind, queue, offset, value int }

func decodeOps(body []byte) (sub subscription, ops []op) {
	number := func() int {
		value, n := binary.Varint(body)
		body = body[n:]
		return int(value)
	}
	text := func() string {
		n := number()
		defer func() { body = body[n:] }()
		return string(body[:n])
	}
	sub = subscription{text(), text()}
	for len(body) > 0 {
		ops = append(ops, op{number(), number(), number(), number()})
	}
	return sub, ops
}

// applyOps applies a control record of the leases.
func (m *model) applyOps(rec silo.Record) error {
	sub, ops := decodeOps(rec.Body)
	if err := m.checkGroupDeletions(rec.LogOffset); err != nil {
		return err
	}
	for _, o := range ops {
		if err := m.applyOp(rec, m.reader(sub), o); err != nil {
			return fmt.Errorf("group %s: %w", sub.group, err)
		}
	}
	return nil
}

func (m *model) applyOp(rec silo.Record, r *reader, o op) error {
	kind, id, offset, value := o.kind, o.queue, silo.QueueOffset(o.offset), o.value
	switch kind {
	case opDrop:
		return m.drop(rec, r)
	case opAbandon:
		for _, j := range r.jobs {
			j.leased, j.abandoned = false, j.abandoned || j.leased
		}
		return nil
	}
	r.lastOp[id] = rec.LogOffset
	switch kind {
	case opBegin:
		return m.reset(r, id, offset, false)
	case opRewind:
		return m.rewind(rec, r, id, offset, silo.QueueOffset(value))
	case opSettle:
		return m.settle(rec, r, id, offset, offset+silo.QueueOffset(value))
	}
	j, err := m.jobAt(r, id, offset)
	if err != nil {
		return err
	} else if kind == opRelease {
		_, err := m.endLease(rec, r, j)
		return err
	}
	return m.lease(rec, r, id, j, value)
}

func (m *model) drop(rec silo.Record, r *reader) error {
	if !slices.ContainsFunc(m.byRequest[request{verb: verbDeleteGroup, group: r.group}], func(c *call) bool { return c.spans(rec.LogOffset) }) {
		return errors.New("it is deleted, and nobody has asked for that")
	}
	m.clear(r, rec.LogOffset)
	return nil
}

// checkGroupDeletions requires each deletion that had returned by a log offset to have taken effect.
func (m *model) checkGroupDeletions(by silo.LogOffset) error {
	for _, r := range m.readers {
		for _, c := range m.byRequest[request{verb: verbDeleteGroup, group: r.group}] {
			for id, last := range r.lastOp {
				if c.returned && c.to <= by && c.logStart <= last && last < c.from && !m.blurred {
					return fmt.Errorf("the progress in %v has outlived %v", r.queue(id), c)
				}
			}
		}
	}
	return nil
}

// maySkip reports whether a job may be settled without an acknowledgement.
func (m *model) maySkip(r *reader, j *job) bool {
	return r.dutyOf(j) != owed || j.LogOffset < m.mayBeExpired || m.committedPast(r, j)
}

func (m *model) committedPast(r *reader, j *job) bool {
	return slices.ContainsFunc(m.byRequest[request{verb: verbCommit, group: r.group}], func(c *call) bool {
		return c.queue == j.Queue && j.QueueOffset < c.next && j.LogOffset < c.to
	})
}

// rewind applies a commit that moves back. The jobs that come again lose their retries.
func (m *model) rewind(rec silo.Record, r *reader, id int, offset, endsRetries silo.QueueOffset) error {
	if endsRetries < offset || !slices.ContainsFunc(m.byRequest[request{verb: verbCommit, group: r.group}], func(c *call) bool {
		return c.queue == r.queue(id) && c.next == offset && c.spans(rec.LogOffset)
	}) {
		return fmt.Errorf("it goes back to offset %d of %v, and nobody has asked for that", offset, r.queue(id))
	}
	for _, retry := range r.retries {
		if retry.origin != nil && retry.origin.Queue == r.queue(id) && retry.origin.QueueOffset >= endsRetries {
			m.endRetry(retry, rec.LogOffset)
		}
	}
	return m.reset(r, id, offset, true)
}

// reset starts a queue afresh at an offset. Unless a client has asked for that, it must change nothing.
func (m *model) reset(r *reader, id int, offset silo.QueueOffset, asked bool) error {
	for _, j := range m.jobsIn(r, id) {
		before, after := j.duty, owed
		if j.QueueOffset < offset {
			after = over
		}
		if after == over && !m.maySkip(r, j) {
			return fmt.Errorf("a reset to offset %d skips %v", offset, j)
		} else if after == owed && (before == over || j.tried && !m.blurred) && !asked && j.LogOffset >= m.mayBeExpired {
			return fmt.Errorf("a reset to offset %d forgets %v", offset, j)
		}
		j.restart(after)
		if m.lost {
			j.attempts = unknown
		}
		if m.lost && before != after {
			j.duty = optional
		}
	}
	return nil
}

func (m *model) settle(rec silo.Record, r *reader, id int, from, to silo.QueueOffset) error {
	for _, j := range m.jobsIn(r, id) {
		if j.QueueOffset < from || j.QueueOffset >= to {
			continue
		}
		if acked := j.leased && m.claim(request{verb: verbAck, group: r.group, job: j.LogOffset}, rec) != nil; acked {
			m.seen.acked++
		} else if !m.maySkip(r, j) {
			return fmt.Errorf("%v is settled, and nobody has acknowledged it", j)
		}
		m.settleJob(j)
	}
	return nil
}

func (m *model) settleJob(j *job) {
	if m.lost && j.duty != over {
		j.duty, j.attempts, j.leased = optional, unknown, false
	} else {
		j.restart(over)
	}
}

func (m *model) lease(rec silo.Record, r *reader, id int, j *job, attempt int) error {
	// Two calls that overlap can both get the job, if its group is deleted in between.
	asked := request{verb: verbReceive, group: r.group, job: j.LogOffset}
	c := m.claimOf(slices.DeleteFunc(slices.Clone(m.byRequest[asked]), func(c *call) bool { return c.attempt != attempt }), rec)
	if c == nil {
		c = m.claim(asked, rec)
	}
	switch {
	case r.dutyOf(j) == over:
		return fmt.Errorf("%v comes, though it is settled or not for this group", j)
	case j.leased && !m.blurred:
		return fmt.Errorf("%v is leased twice at once", j)
	case j.attempts != unknown && j.duty == owed && attempt != j.attempts+1, c != nil && c.attempt != attempt:
		return fmt.Errorf("%v comes as attempt %d", j, attempt)
	}
	for _, deletion := range m.byRequest[request{verb: verbDeleteGroup, group: r.group}] {
		if id == retryQueue && !r.retries[movedAt(j.Record)].ended && deletion.returned && movedAt(j.Record) < deletion.from && deletion.to <= rec.LogOffset && !m.blurred {
			return fmt.Errorf("%v has outlived %v", j, deletion)
		}
	}
	for _, other := range r.jobs {
		if other.leased && j.abandoned && attempt >= r.options.MaxAttempts && !m.blurred &&
			other.LogOffset >= m.mayBeExpired && slices.Contains(m.queues[other.Queue], other.message) {
			return fmt.Errorf("%v may have killed a process, and has its last attempt beside %v", j, other)
		}
	}
	for _, earlier := range m.jobsIn(r, id) {
		if r.options.Ordered && earlier.MessageGroup() == j.MessageGroup() && earlier.QueueOffset < j.QueueOffset &&
			r.dutyOf(earlier) == owed && earlier.LogOffset >= m.mayBeExpired {
			return fmt.Errorf("%v overtakes %v", j, earlier)
		}
	}
	j.attempts, j.tried, j.leased, j.abandoned = attempt, true, true, false
	if m.lost {
		j.attempts = unknown
	}
	return nil
}

// endLease applies a failed attempt. It returns the call of Retry, or nil if the lease has run out.
func (m *model) endLease(rec silo.Record, r *reader, j *job) (*call, error) {
	if !j.leased && !m.blurred {
		return nil, fmt.Errorf("%v has failed, and was not leased", j)
	}
	j.leased = false
	return m.claim(request{verb: verbRetry, group: r.group, job: j.LogOffset}, rec), nil
}

// moveJob applies a retry or a dead letter, which settles the job that it is a copy of.
func (m *model) moveJob(rec silo.Record, id int, offset silo.QueueOffset) error {
	if err := m.checkGroupDeletions(rec.LogOffset); err != nil {
		return err
	}
	owner := ownerOf(rec)
	r, resent := m.reader(owner), id == deadQueue
	if resent {
		r, id = m.reader(owner.deadLetters()), 0
	}
	r.lastOp[id] = rec.LogOffset
	j, err := m.jobAt(r, id, offset)
	if err != nil {
		return err
	} else if j.duty == over {
		return fmt.Errorf("%v is settled, and is copied again", j)
	} else if err := checkCopy(j.Record, rec); err != nil {
		return err
	}
	to, attempts := rec.Queue, int(raw(rec).ReconsumeTimes())
	if to.Topic == record.TimerTopic {
		destination, _ := raw(rec).Destination()
		to = silo.Queue(destination)
		m.addTimer(rec, to, millisIn(rec, "TIMER_DELIVER_MS"))
	} else {
		m.enqueue(rec)
	}
	if to == owner.queue(retryQueue) {
		m.addRetry(m.reader(owner), rec, j)
	}
	defer m.settleJob(j)
	if resent {
		if m.claim(request{verb: verbResend, group: r.group, job: j.LogOffset}, rec) == nil || attempts != 0 || to != owner.queue(retryQueue) || ownerOf(j.Record) != owner {
			return fmt.Errorf("%v is sent again to %v with %d attempts, and nobody has asked for that", j, to, attempts)
		}
		return nil
	}
	return m.checkFailure(rec, r, j, to)
}

func (m *model) addRetry(r *reader, rec silo.Record, of *job) {
	added := &retry{}
	if of.Queue.Topic == r.topic {
		added.origin = of.message
	} else if of.Queue == r.queue(retryQueue) {
		added.origin = r.retries[movedAt(of.Record)].origin
	}
	r.retries[movedAt(rec)] = added
	if r.deletedAt > 0 && movedAt(rec) <= r.deletedAt { // it was made while the tombstone was being appended
		m.endRetry(added, r.deletedAt)
	}
}

// checkFailure checks the copy of a job that has failed, which is bound for a queue.
func (m *model) checkFailure(rec silo.Record, r *reader, j *job, to silo.Queue) error {
	attempts, want := int(raw(rec).ReconsumeTimes()), r.queue(retryQueue)
	if attempts >= r.options.MaxAttempts {
		want = r.deadLetters().queue(0)
		m.seen.dead++
	}
	c, err := m.endLease(rec, r, j)
	switch due := rec.StoreTime(); {
	case err != nil:
		return err
	case to != want || j.attempts != unknown && attempts != j.attempts:
		return fmt.Errorf("%v goes to %v with %d attempts", j, to, attempts)
	case to != r.queue(retryQueue):
	case r.options.Ordered:
		return fmt.Errorf("%v leaves its place in the order", j)
	case c != nil && !m.stepsClock && due.Before(c.notBefore) && millisIn(rec, "TIMER_DELIVER_MS").Before(c.notBefore):
		return fmt.Errorf("%v is retried early", j)
	}
	return nil
}

// eachOwed calls visit with each job that a group has yet to get, in a log that starts at start.
func (m *model) eachOwed(start silo.LogOffset, visit func(*reader, *job) error) error {
	for _, sub := range m.subscriptions {
		r := m.reader(sub.subscription)
		for id := retryQueue; id < jobQueues; id++ {
			for _, j := range m.jobsIn(r, id) {
				if r.dutyOf(j) != owed || j.LogOffset < start {
					continue
				}
				if err := visit(r, j); err != nil {
					return fmt.Errorf("group %s: %w", r.group, err)
				}
			}
		}
	}
	return nil
}
