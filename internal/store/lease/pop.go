package lease

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// This file leases messages to a broker's clients, which ask for a batch at a time and name
// each lease by a Receipt.

// AllQueues stands in the place of a queue's id.
const AllQueues = -1

// maxIdleSteps is how many steps a search takes without finding a message, if it has one
// already or its time is up.
const maxIdleSteps = 64

// Pop is a client's request for messages.
type Pop struct {
	Group, Topic string
	Options
	// Match, if not nil, selects the messages instead of Tags. Expression is its text.
	Match      func(record.Properties) bool
	Expression string
	// QueueID is a queue, whose messages come with the group's retries, or AllQueues.
	QueueID int
	// ByPriority takes the messages of the highest queue first, and the retries last.
	ByPriority bool
	// A single message can be larger than MaxBytes.
	MaxCount, MaxBytes int
	Wait               time.Duration
	// AttemptID, if it is that of an earlier Pop, says that its response was lost.
	AttemptID string
	// While, if not nil, cuts the leases short when it ends.
	While  context.Context
	Memory Memory
}

// Memory is a Pop's claim on a memory budget.
type Memory interface {
	// Reserve is called before that many bytes of messages are read, and may wait.
	Reserve(bytes int) error
	// Release is called before the Pop waits for a message.
	Release()
}

// Batch is the result of a Pop.
type Batch struct {
	Leases []*Lease
	// Since is the PopMillis of their receipts.
	Since int64
	// Rest is about how many more messages there are.
	Rest int64
}

// Return ends leases whose messages have not reached the client. They come again at once,
// as the same attempt.
func (b Batch) Return() {
	if len(b.Leases) > 0 {
		s, ctx := b.Leases[0].service, context.Background()
		_ = s.locked(ctx, func() error {
			for _, l := range b.Leases {
				if l.job.lease == l.terms {
					s.undo(ctx, l.job)
				}
			}
			return nil
		})
	}
}

// undo ends a job's lease as if it had not been given. The caller holds the lock.
func (s *Service) undo(ctx context.Context, j *job) {
	j.lease.uncounted = true
	if _, err := s.giveBack(ctx, j, 0); err != nil {
		s.alarms.hold(j, time.Now()) // the service tries again, and logs the error
	} else {
		j.makeReady()
	}
}

// A popper is a Pop under way.
type popper struct {
	receiver
	Pop
	deadline time.Time
	batch    Batch
}

func (s *Service) newPopper(pop Pop) *popper {
	return &popper{Pop: pop, deadline: time.Now().Add(pop.Wait), receiver: receiver{
		Service: s, Options: pop.Options, filter: filter{match: pop.Match, expression: pop.Expression},
		queueID: pop.QueueID, byPriority: pop.ByPriority, remote: true,
	}}
}

// Pop leases some messages, and waits for the first if there is none. It is no error if
// none comes.
func (s *Service) Pop(ctx context.Context, pop Pop) (Batch, error) {
	p := s.newPopper(pop)
	if err := p.join(ctx, name{pop.Group, pop.Topic}); err != nil {
		return Batch{}, err
	}
	err := p.run(ctx)
	p.batch.Rest = p.leave()
	if err != nil {
		p.batch.Return()
		return Batch{}, err
	}
	return p.batch, nil
}

// Await waits as Pop does, and reports whether there is a message, but leases none.
func (s *Service) Await(ctx context.Context, pop Pop) (bool, error) {
	p := s.newPopper(pop)
	p.watches = true
	if err := p.join(ctx, name{pop.Group, pop.Topic}); err != nil {
		return false, err
	}
	defer p.leave()
	size, err := p.find(ctx)
	return size > 0, err
}

func (p *popper) run(ctx context.Context) error {
	if err := p.undoAttempt(ctx); err != nil {
		return err
	}
	// Reserving can wait for a slow client, so it happens without the lock and the turn. Another
	// receiver may take the message meanwhile.
	for len(p.batch.Leases) == 0 {
		size, err := p.find(ctx)
		if size == 0 || err != nil {
			return err
		}
		room := max(size, p.MaxBytes)
		if err := p.Memory.Reserve(room); err != nil {
			return err
		}
		p.since = p.Now().UnixMilli()
		p.batch.Since = p.since
		_, err = p.take(ctx, room)
		if len(p.batch.Leases) == 0 && (err != nil || time.Now().After(p.deadline)) {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A receipt is good after a restart only if the kernel had the lease's record.
	if err := p.Log.EnsureWritten(p.batch.Leases[len(p.batch.Leases)-1].logEnd); err != nil {
		return err
	}
	return p.grant(ctx)
}

// find returns the size of the next message, or 0 if none comes before the deadline.
func (p *popper) find(ctx context.Context) (size int, err error) {
	if size, err = p.take(ctx, 0); size > 0 || err != nil {
		return size, err
	}
	p.Memory.Release()
	waiting, cancel := context.WithDeadline(ctx, p.deadline)
	defer cancel()
	for waiting.Err() == nil {
		switch found, err := p.await(waiting); {
		case err == nil:
			return found.needs, nil
		case errors.Is(err, errSuperseded):
			<-waiting.Done()
		case waiting.Err() == nil && !p.passes(err):
			return 0, err
		}
	}
	return 0, context.Cause(ctx)
}

// take leases the messages that are there, within room bytes. It returns the size of the
// next one, if that does not fit.
func (p *popper) take(ctx context.Context, room int) (next int, err error) {
	p.room = room
	defer func() { p.room = 0 }()
	for idle := 0; len(p.batch.Leases) < p.MaxCount; {
		found, err := p.step(ctx)
		switch {
		case err != nil && !p.passes(err):
			return 0, err
		case found.lease != nil:
			p.batch.Leases = append(p.batch.Leases, found.lease)
			p.room -= len(found.lease.Record)
		case err == nil && !found.more:
			return found.needs, nil
		case idle >= maxIdleSteps && (len(p.batch.Leases) > 0 || time.Now().After(p.deadline)):
			return 0, nil
		default:
			idle++
		}
	}
	return 0, nil
}

// passes reports whether an error concerns some messages only, and then logs it, because
// the protocols have no way to tell the client and go on.
func (p *popper) passes(err error) bool {
	passing, passes := errors.AsType[passingError](err)
	if passes && errors.Is(passing.error, fault.ErrExpired) {
		p.Logger.Warn("a group has missed messages", "error", err)
	} else if passes {
		p.Logger.Error("a group's message is held back", "group", p.Group, "topic", p.Topic, "error", err)
	}
	return passes
}
