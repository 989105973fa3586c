package timer

import (
	"context"
	"errors"
	"sort"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/writer"
)

const (
	batchTimers = 256
	batchBytes  = 256 << 10
	// readPerRound is how many new timers are read between two batches.
	readPerRound = 1024
	// The wall clock is read at least this often while a timer waits, since it can be stepped.
	maxSleep   = 250 * time.Millisecond
	retryPause = time.Second
	// The pause before an unreadable timer is read again doubles this many times.
	maxDoublings = 6
)

// Lead fires the timers until ctx ends.
func (s *Service) Lead(ctx context.Context) (run func(), err error) {
	if err := s.follower.Lock(ctx); err != nil {
		return nil, err
	}
	defer s.follower.Unlock()
	s.schedule = schedule{running: true}
	for _, number := range s.pages() {
		if p := s.index.Pages[number]; number != s.index.Next/pageSize {
			s.schedule.addRest(entry{due: p.Earliest, offset: p.first()})
		} else {
			for _, e := range p.decode(nil, s.index.Open) {
				s.schedule.add(e)
			}
		}
	}
	return func() { s.run(ctx) }, nil
}

func (s *Service) run(ctx context.Context) {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	defer s.stepDown()
	for failing := false; ; {
		next, sleep, err := s.round(ctx)
		if ctx.Err() != nil || errors.Is(err, fault.ErrClosed) {
			return
		} else if err != nil && !failing {
			s.Logger.Error("timers can't be fired, and will be tried again", "error", err)
		}
		failing = err != nil
		switch {
		case failing:
			select {
			case <-time.After(retryPause):
			case <-ctx.Done():
			}
		case sleep == forever:
			_, _ = s.Await(ctx, record.TimerQueue, next, nil) // the next round meets its error
		case sleep > 0:
			alarm.Reset(sleep)
			_, _ = s.Await(ctx, record.TimerQueue, next, alarm.C)
		}
	}
}

func (s *Service) stepDown() {
	if s.follower.Lock(context.Background()) == nil { // it can't fail while the service owns its state
		s.schedule = schedule{}
		s.noteBacklog(false)
		s.follower.Unlock()
	}
}

// noteBacklog publishes the figures of Behind. more says that the timer queue has unread records.
func (s *Service) noteBacklog(more bool) {
	var at, unread int64
	if len(s.index.Pages) > 0 && len(s.schedule.items) > 0 {
		at = s.schedule.items[0].at
	}
	if more {
		_, extent := s.Extent(record.TimerQueue)
		unread = max(extent.Max-s.index.Next, 0)
	}
	s.nextAt.Store(at)
	s.unread.Store(unread)
}

// forever is the sleep of a service that has no timer.
const forever = -1

// round reads new timers and fires one batch. It returns the next offset of the timer
// queue, and how long there is nothing to do unless a timer is put there.
func (s *Service) round(ctx context.Context) (next int64, sleep time.Duration, err error) {
	if err := s.follower.Lock(ctx); err != nil {
		return 0, 0, err
	}
	defer s.follower.Unlock()
	// A failure to read new timers does not hold up the known ones.
	more, readErr := s.read(ctx, s.Log.End(), readPerRound)
	fired, err := s.fire(ctx)
	s.noteBacklog(more || readErr != nil)
	switch {
	case err != nil || more || fired:
		return 0, 0, err
	case len(s.index.Pages) == 0 || len(s.schedule.items) == 0:
		s.schedule.items = nil
		return s.index.Next, forever, readErr
	}
	return s.index.Next, min(max(time.UnixMilli(s.schedule.items[0].at).Sub(s.Now()), 0), maxSleep), readErr
}

// fire appends the copies of one batch of timers that are due, and reports whether any was.
func (s *Service) fire(ctx context.Context) (bool, error) {
	f := firing{Service: s, reader: s.Log.Reuser(), batch: writer.NewBatch(), now: s.Now().UnixMilli(), items: s.firing[:0]}
	defer f.reader.Release()
	defer f.batch.Release()
	var err error
	steps := 0
	for ; steps < batchTimers && err == nil && len(s.schedule.items) > 0 && s.schedule.items[0].at <= f.now && !f.full; steps++ {
		err = f.take(s.schedule.pop())
	}
	if s.firing = f.items; len(f.items) == 0 {
		return steps > 0, err
	}
	// An error from take can be ignored: the next round meets it again.
	if err := s.follower.Append(ctx, f.batch); err != nil {
		for _, next := range f.items {
			s.schedule.push(next)
		}
		if errors.Is(err, writer.ErrTopicDeleted) {
			return true, nil
		}
		return false, err
	}
	for _, next := range f.items {
		s.end(next.offset)
	}
	s.Fired.Add(int64(len(f.items)))
	s.Dispatcher.RequestSync()
	return true, nil
}

// firing is a batch that is being filled.
type firing struct {
	*Service
	reader commitlog.Reader
	batch  *writer.Batch
	now    int64
	items  []item // those whose copies are in the batch
	full   bool
}

// take handles an item that is due. If it fails, the item is back in the schedule.
func (f *firing) take(next item) error {
	if next.restOfPage {
		return f.takePage(next)
	} else if !f.waits(next.offset) {
		return nil
	}
	r, err := f.recordOf(&f.reader, next.entry)
	switch {
	case fault.Shortage(err):
		f.schedule.push(next)
		return err
	case errors.Is(err, fault.ErrExpired):
		f.discard(next, err)
	case err != nil:
		f.postpone(next, err)
	case next.known():
		f.addCopy(next, r)
	case isRecall(r) || f.covered.Covers(next.offset, Due(r)):
		f.end(next.offset)
	default:
		f.schedule.add(entryOf(r))
	}
	return nil
}

func (f *firing) takePage(rest item) error {
	p := f.index.Pages[rest.offset/pageSize]
	if p == nil || f.addWindowTo(&f.schedule, p, rest.entry) {
		return nil
	} else if len(f.items) > 0 { // those have not ended yet, and could be scheduled again
		f.full = true
		f.schedule.push(rest)
		return nil
	}
	entries, changed, err := f.load(p)
	if err != nil {
		f.schedule.push(rest)
		return err
	} else if changed {
		f.schedule.drop(p, f.waits)
		rest.entry = entries[0]
	}
	f.schedule.addWindow(rest.entry, entries)
	return nil
}

// addWindowTo schedules the window in which an entry lies, unless that needs the whole page.
func (s *Service) addWindowTo(order *schedule, p *page, from entry) bool {
	if len(p.windows) == 0 {
		return false
	}
	i := sort.Search(len(p.windows)-1, func(i int) bool { return byDue(from, p.windows[i+1].first) < 0 })
	if !p.windows[i].ended {
		data := s.files.readWindow(p, i)
		if data == nil {
			return false
		}
		s.entries = p.decode(s.entries[:0], data)
		p.windows[i].ended = len(s.entries) == 0
		order.addWindow(from, s.entries)
	}
	if i+1 < len(p.windows) {
		order.addRest(p.windows[i+1].first)
	}
	return true
}

func (f *firing) addCopy(next item, r record.Record) {
	to, ok := r.Destination()
	if !ok {
		f.discard(next, errors.New("it names no queue that it may go to"))
		return
	} else if r.LogOffset() < f.State().DeletedBefore(to.Topic) {
		f.end(next.offset)
		return
	}
	draft := fired(r, to, f.now, f.Room(), f.batch.Scratch[:0])
	f.batch.Scratch = draft.Properties
	switch {
	case !draft.Fits(f.Room()):
		f.postpone(next, errors.New("its copy does not fit a log segment"))
	case len(f.items) > 0 && f.batch.Size()+draft.Size() > min(f.Room(), batchBytes):
		f.full = true
		f.schedule.push(next)
	default:
		f.batch.Add(&draft, nil)
		f.batch.Continues(to.Topic, r.LogOffset())
		f.items = append(f.items, next)
	}
}

// postpone keeps a timer that can't be fired now. Even damage does not end it, because
// only a repair can tell whether the record is lost or just a file that points at it is bad.
func (f *firing) postpone(next item, cause error) {
	if next.failures == 0 {
		f.report("a timer can't be fired, and keeps waiting", next, cause)
	}
	next.at = f.now + retryPause.Milliseconds()<<next.failures
	next.failures = min(next.failures+1, maxDoublings)
	f.schedule.push(next)
}

func (f *firing) discard(next item, cause error) {
	f.report("a timer can't be fired, and is discarded", next, cause)
	f.end(next.offset)
}

// report logs one timer a second at most, since a missing segment affects millions.
func (f *firing) report(what string, next item, cause error) {
	f.Undeliverable.Add(1)
	if time.Since(f.reported) >= time.Second {
		f.reported = time.Now()
		f.Logger.Error(what, "offset", next.offset, "error", cause)
	}
}
