package jsonl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

const (
	// windowBytes bounds the input that has been read and not yet acknowledged.
	// A longer line takes up the whole window.
	windowBytes = 32 << 20
	// stageLines bounds the lines that wait between two stages.
	stageLines = 2048

	defaultMaxBodyBytes = 4 << 20
	escapeBytes         = len(`\u0000`) // the longest JSON encoding of one byte
)

// A Loader stores lines of JSON. Reading, submitting, waiting and printing run
// concurrently, so that one sync of the log serves many lines.
type Loader struct {
	// Open is called when there is a message to store. Every call must return the same store.
	Open func() (*silo.Store, error)
	// When OpenAt fires, Open is called even if no message has arrived. It may be nil.
	OpenAt <-chan time.Time
	// Options are the store's options. They determine the maximum length of a line.
	Options *silo.Options
	// Validate returns an error if the store would refuse a message. It does not open the store.
	Validate func(silo.Message) error
	// KeepTimers stores the records of the timer queue that the input does not end, as
	// timers for their destinations. They come after all other lines.
	KeepTimers bool
	// Receipt is called with each receipt in order. Idle is called whenever no
	// further receipt is ready, and therefore also after the last one.
	Receipt func(silo.Receipt) error
	Idle    func() error
	// Notice is called to report skipped lines and dropped properties.
	Notice func(format string, args ...any)
}

// An item is a line on its way through the stages.
type item struct {
	line    int
	weight  int64
	message silo.Message
	delayed bool // it came with a DELAY property, and neither delayLevel nor deliverAt
	untimed bool // its properties have lost their request for a timer
	pending silo.Pending
	err     error

	endsTimers []int64
	// These are set only for a record of the timer queue.
	text        []byte
	queueOffset int64
}

// Load stores the input up to its first bad line, or until ctx ends. Either way
// it first waits for the messages that it has submitted, and reports their receipts.
// A read that is blocked on the input may outlive it.
func (l *Loader) Load(ctx context.Context, input io.Reader) error {
	intake, stop := context.WithCancel(ctx)
	defer stop()
	window := semaphore.NewWeighted(windowBytes)
	parsed, submitted := make(chan item, stageLines), make(chan item, stageLines)
	receipts := make(chan silo.Receipt, stageLines)

	var submitErr, waitErr, printErr error
	go l.read(intake, input, window, parsed)
	go func() {
		defer close(submitted)
		submitErr = l.submit(intake, window, parsed, submitted)
	}()
	go func() {
		defer close(receipts)
		waitErr = wait(context.WithoutCancel(ctx), stop, window, submitted, receipts)
	}()
	for receipt := range receipts {
		if printErr != nil {
			continue
		}
		if printErr = l.Receipt(receipt); printErr == nil && len(receipts) == 0 {
			printErr = l.Idle()
		}
		if printErr != nil {
			stop()
		}
	}
	if waitErr != nil {
		return waitErr // it concerns an earlier line than submitErr does
	}
	if printErr != nil {
		return errors.Join(fmt.Errorf("can't print the receipts: %w", printErr), submitErr)
	}
	return submitErr
}

func (l *Loader) read(ctx context.Context, input io.Reader, window *semaphore.Weighted, parsed chan<- item) {
	bodyBytes := max(l.Options.MaxBodyBytes, defaultMaxBodyBytes)
	for next := range parseLines(input, escapeBytes*(bodyBytes+2*record.MaxPropertiesBytes)) {
		if window.Acquire(ctx, next.weight) != nil {
			return
		}
		select {
		case parsed <- next:
		case <-ctx.Done():
			return
		}
		if next.err != nil {
			return
		}
	}
	close(parsed) // only here, so that a closed channel means that all input was read
}

// wait drains submitted even after a failure, so that submit can't block.
func wait(ctx context.Context, stop func(), window *semaphore.Weighted, submitted <-chan item, receipts chan<- silo.Receipt) error {
	var failed item
	var first, last int // the lines in doubt; kept timers come out of order
	for next := range submitted {
		if failed.err != nil {
			first, last = min(first, next.line), max(last, next.line)
			continue
		}
		acknowledged, err := next.pending.Wait(ctx)
		if err != nil {
			failed, first, last = item{line: next.line, err: err}, next.line, next.line
			stop()
			continue
		}
		window.Release(next.weight)
		receipts <- acknowledged[0]
	}
	switch {
	case failed.err == nil:
		return nil
	case first == last:
		return fmt.Errorf("line %d: %w", failed.line, failed.err)
	}
	return fmt.Errorf("line %d: %w; lines %d to %d may or may not be stored", failed.line, failed.err, first, last)
}
