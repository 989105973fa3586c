package jsonl

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

// A submitter is the stage of a Loader that decides what each line stores, and appends that.
type submitter struct {
	*Loader
	submitted chan<- item
	omitted   omissions
	ledger    *timerLedger // nil without KeepTimers
	store     *silo.Store  // nil until it is needed
	hadTimers bool         // when it was opened
}

func (l *Loader) submit(ctx context.Context, window *semaphore.Weighted, parsed <-chan item, submitted chan<- item) error {
	s := submitter{Loader: l, submitted: submitted, omitted: omissions{notice: l.Notice, said: map[string]bool{}}}
	defer s.omitted.reportTotals()
	if !l.KeepTimers {
		return s.putLines(ctx, window, parsed)
	}
	s.ledger = newTimerLedger()
	defer s.ledger.close()
	err := s.putLines(ctx, window, parsed)
	// Also after an error, which promises that all the lines before it are stored.
	return errors.Join(err, s.putTimers(ctx, err == nil))
}

func (s *submitter) putLines(ctx context.Context, window *semaphore.Weighted, parsed <-chan item) error {
	for done := 0; ; {
		var next item
		var more bool
		select {
		case next, more = <-parsed:
			if !more {
				return nil
			}
		case <-s.OpenAt:
			if err := s.open(); err != nil {
				return err
			}
			continue
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return fmt.Errorf("stopped before line %d; the lines before it are stored", done+1)
		}
		done = next.line
		var taken, stored bool
		if next.err == nil && s.ledger != nil {
			taken, next.err = s.ledger.note(&next)
		}
		if next.err != nil {
			return fmt.Errorf("line %d: %w", next.line, next.err)
		}
		if !taken {
			var err error
			if stored, err = s.put(ctx, next); err != nil {
				return err
			}
		}
		if !stored {
			window.Release(next.weight)
		}
	}
}

// putTimers stores the timers that the ledger holds. whole says that it has seen all the input.
func (s *submitter) putTimers(ctx context.Context, whole bool) error {
	if line := s.ledger.strayRecall; line > 0 {
		s.omitted.once(line, "skipped, because it recalls a timer that is not in the input; if that timer waits in the store, it will fire")
	}
	var kept, refused int
	var refusal error
	for next, err := range s.ledger.rest() {
		if err != nil {
			return errors.Join(refusal, err)
		}
		next.weight = 0 // it has left the window
		stored, err := s.put(ctx, next)
		switch {
		case stored:
			kept++
		case errors.Is(err, silo.ErrInvalid) || errors.Is(err, silo.ErrUnsupported):
			// The input can't be resumed at this line, so the other timers must not depend on it.
			if refused++; refusal == nil {
				refusal = err
			}
		case err != nil:
			return fmt.Errorf("%w; the timers from that line on are not stored", err)
		}
	}
	if len(s.ledger.held) > 0 {
		s.Notice("kept %d of %d timer records", kept, len(s.ledger.held))
	}
	if kept > 0 && !whole {
		s.Notice("the rest of the input was not read, and may fire or recall timers that were kept")
	}
	if refusal != nil {
		return fmt.Errorf("%w; refused timers: %d, and the others are stored", refusal, refused)
	}
	return nil
}

// put submits a line's message, unless it is to be skipped.
func (s *submitter) put(ctx context.Context, next item) (stored bool, err error) {
	if s.omitted.skips(&next) {
		return false, nil
	}
	if s.store == nil {
		if err := s.Validate(next.message); err != nil {
			return false, fmt.Errorf("line %d: %w", next.line, err)
		} else if err := s.open(); err != nil {
			return false, err
		}
	}
	// Don't cancel a Submit, so that the user always learns whether the line was stored.
	ctx = context.WithoutCancel(ctx)
	if s.hadTimers && s.repeatsTimer(ctx, &next) {
		s.omitted.skipCopy(next.line)
		return false, nil
	}
	if next.pending, err = s.store.Submit(ctx, next.message); err != nil {
		return false, fmt.Errorf("line %d: %w", next.line, err)
	}
	s.submitted <- item{line: next.line, weight: next.weight, pending: next.pending}
	return true, nil
}

func (s *submitter) open() (err error) {
	if s.store == nil {
		if s.store, err = s.Open(); err == nil {
			s.hadTimers = s.store.Stats().Timers != 0
		}
	}
	return err
}

// repeatsTimer reports whether a line is the fired or rolled copy of a timer that waits in
// the store. It waits again if the copy was cut from the log, so storing the copy would
// deliver the message twice. A timer that can't be read does not count.
func (s *submitter) repeatsTimer(ctx context.Context, next *item) bool {
	m := &next.message
	key := m.Properties[record.PropertyUniqueKey]
	fired, rolled := isFired(m) && m.DeliverAt.IsZero() && m.DelayLevel == 0, next.text != nil && m.Properties[timer.PropertyRolls] != ""
	if key == "" || !fired && !rolled {
		return false
	}
	content := contentOf(m)
	for waiting, err := range s.store.Waiting(ctx, &silo.WaitingOptions{Topic: m.Queue.Topic, Key: key}) {
		if original := waiting.Message(); err == nil && contentOf(&original) == content {
			return true
		}
	}
	return false
}
