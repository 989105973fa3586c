package silo

import (
	"context"
	"iter"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

// Recall takes back a message that was put with [Message.DeliverAt], so that it is never
// delivered. It returns when that is as safe as a put. The receipt stays good across
// restarts and retention. If the message has been delivered or recalled, or its topic
// deleted, the error is [ErrTooLate].
func (s *Store) Recall(ctx context.Context, r Receipt) error {
	return exported(s.engine().Recall(ctx, engine.Receipt{
		Queue: record.Queue(r.Queue), QueueOffset: int64(r.QueueOffset), LogOffset: int64(r.LogOffset),
		StoreTime: r.StoreTime.UnixMilli(), TimerID: r.TimerID,
	}))
}

// Waiting is a timed or delayed message that has not been delivered yet.
type Waiting struct {
	// Record is the message as it waits, in one of the store's own queues. If it is
	// timed, its Receipt recalls it.
	Record
	To        Queue
	DeliverAt time.Time
}

// WaitingOptions selects waiting messages. The zero WaitingOptions, and nil, select all.
type WaitingOptions struct {
	Topic string // that they are bound for
	Key   string // one of their keys, or their UNIQ_KEY
}

// Waiting yields the messages that wait: the delayed ones by level, and then the timed
// ones in log order. It goes on after an error about one message. Messages that are put,
// delivered or moved by retention meanwhile may or may not be yielded.
func (s *Store) Waiting(ctx context.Context, opts *WaitingOptions) iter.Seq2[Waiting, error] {
	var which WaitingOptions
	if opts != nil {
		which = *opts
	}
	return func(yield func(Waiting, error) bool) {
		s.engine().Waiting(ctx, which.Topic, which.Key)(func(w engine.Waiting, err error) bool {
			if err != nil {
				return yield(Waiting{}, exported(err))
			}
			return yield(Waiting{Record: newRecord(w.Record), To: Queue(w.To), DeliverAt: time.UnixMilli(w.Due)}, nil)
		})
	}
}
