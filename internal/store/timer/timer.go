// Package timer delivers each timed message at its millisecond.
//
// A timer is RocketMQ's record in the timer queue. It waits until a later record ends it:
// its fired copy, a rolled copy, a recall or a control record. Each of those names it by
// its queue offset, so a crash neither loses nor repeats a timer.
//
// The index has a bit for each waiting timer. Due times are in files, one for each page of
// the timer queue and sorted by time, and the schedule holds only the first few of each.
// So memory grows by about a byte for each timer in the log, wherever their times lie.
package timer

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/replay"
	"github.com/silo/silo/internal/store/timerlog"
)

const unlimited = math.MaxInt64

// Find returns where the records of the timer queue with a key lie, in log order.
type Find func(ctx context.Context, key string) ([]record.Span, error)

// Service is the timers of one store. It is an engine.Service.
type Service struct {
	*replay.Store
	// Undeliverable counts the timers that could not be fired when they were due.
	Undeliverable atomic.Int64
	// Fired counts the timers that have been delivered.
	Fired atomic.Int64

	find Find
	// ended is how many offsets before index.Next hold no waiting timer. It can be read
	// without the lock.
	ended atomic.Int64
	// nextAt and unread are as the last round has left them, for Behind.
	nextAt, unread atomic.Int64

	// The follower's lock guards the rest.
	follower   *replay.Follower
	index      index
	covered    timerlog.Checkpoint // what RocketMQ, or a master, has said to be ended
	schedule   schedule
	files      pageFiles
	strayFiles bool      // there may be files of pages that are gone
	reported   time.Time // see firing.report
	rollAfter  time.Time // see Pin

	entries []entry // a buffer; see load
	firing  []item  // a buffer
}

// New returns the timers of a store. covered is RocketMQ's checkpoint, as recovery has checked it.
func New(store *replay.Store, covered timerlog.Checkpoint, find Find) *Service {
	s := &Service{Store: store, find: find, covered: covered, strayFiles: true, files: pageFiles{dir: store.Dir, readOnly: store.Dispatcher == nil}}
	s.follower = replay.NewFollower(store, record.Timers, &machine{Service: s})
	return s
}

// Follower returns what keeps the service's state equal to the log.
func (s *Service) Follower() *replay.Follower { return s.follower }

// Count returns how many timers wait, as of the last Refresh if the store is not a master.
func (s *Service) Count() int64 {
	_, extent := s.Extent(record.TimerQueue)
	return max(extent.Max-s.ended.Load(), 0)
}

// Behind returns for how long the next timer has been due, and how many timers have been
// put and are not in the schedule yet. Both are 0 unless the store is a master.
func (s *Service) Behind() (late time.Duration, unread int64) {
	if at := s.nextAt.Load(); at != 0 {
		late = max(s.Now().Sub(time.UnixMilli(at)), 0)
	}
	return late, s.unread.Load()
}

// locked calls do with the lock held, and all timers that have been put in the index.
func (s *Service) locked(ctx context.Context, do func() error) error {
	if err := s.follower.Lock(ctx); err != nil {
		return err
	}
	defer s.follower.Unlock()
	if s.follower.Owned() {
		if err := s.readAll(ctx); err != nil {
			return err
		}
	}
	return do()
}

// errPageAgain makes eachPage release the lock, and then visit what is left of the page.
var errPageAgain = errors.New("the page is not finished")

// eachPage calls visit with the waiting timers of each page that wanted selects, in the
// order of the pages. It holds the lock for one page at a time, so that timers keep firing.
func (s *Service) eachPage(ctx context.Context, wanted func(*page) bool, visit func([]entry) error) error {
	var numbers []int64
	if err := s.locked(ctx, func() error {
		numbers = slices.DeleteFunc(s.pages(), func(number int64) bool { return !wanted(s.index.Pages[number]) })
		return nil
	}); err != nil {
		return err
	}
	for _, number := range numbers {
		err := errPageAgain
		for errors.Is(err, errPageAgain) {
			err = s.locked(ctx, func() error { return s.visitPage(number, visit) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) visitPage(number int64, visit func([]entry) error) error {
	p := s.index.Pages[number]
	if p == nil {
		return nil
	}
	entries, changed, err := s.load(p)
	if err != nil {
		return err
	} else if changed {
		s.schedule.unload(p, s.waits)
	}
	return visit(entries)
}

func anyPage(*page) bool { return true }

// Refresh brings the index up to date, and ends the timers of topics that have been deleted.
func (s *Service) Refresh(ctx context.Context) error {
	if !s.follower.Used() {
		return nil
	}
	var deleted []checkpoint.Deletion
	if err := s.locked(ctx, func() (err error) {
		deleted = s.unswept()
		if s.strayFiles && s.Dispatcher != nil {
			err = s.files.removeExcept(s.index.Pages)
			s.strayFiles = err != nil
		}
		return err
	}); err != nil || len(deleted) == 0 {
		return err
	}
	complete := true
	if err := s.eachPage(ctx, anyPage, func(entries []entry) error {
		complete = s.endDeleted(entries, deleted) && complete
		return nil
	}); err != nil || !complete {
		return err
	}
	return s.locked(ctx, func() error {
		for _, d := range deleted {
			s.index.Swept = max(s.index.Swept, d.Before)
		}
		return nil
	})
}

func (s *Service) unswept() []checkpoint.Deletion {
	return slices.DeleteFunc(slices.Clone(s.State().Deleted), func(d checkpoint.Deletion) bool { return d.Before <= s.index.Swept })
}

// endDeleted needs no record of its own, since the tombstones are in the log. It reports
// false if a read has failed that may work next time. A damaged timer is left to a repair.
func (s *Service) endDeleted(entries []entry, deleted []checkpoint.Deletion) bool {
	complete := true
	hashes := map[int32]bool{}
	for _, d := range deleted {
		hashes[record.Hash([]byte(d.Topic))] = true
	}
	reader := s.Log.Reuser()
	defer reader.Release()
	for _, e := range entries {
		if e.known() && !hashes[e.topicHash] {
			continue
		}
		if r, err := s.recordOf(&reader, e); err == nil && s.ofDeletedTopic(r) {
			s.end(e.offset)
		} else if err != nil && !isDamage(err) {
			complete = false
		}
	}
	return complete
}

func (s *Service) ofDeletedTopic(r record.Record) bool {
	return r.LogOffset() < s.State().DeletedBefore(string(r.Properties().Get(record.PropertyRealTopic)))
}

// TopicDeleted does nothing. The topic's timers end at the next Refresh, or when they are due.
func (s *Service) TopicDeleted(string, int64) {}
