package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/delay"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/timer"
)

// maxIDSteps bounds the search for a UNIQ_KEY in all topics.
const maxIDSteps = 25

// MessageName names a message by its log offset, or else by its id.
type MessageName struct {
	LogOffset *int64 `json:"commitLogOffset,omitempty"`
	// ID is an offset id or a UNIQ_KEY, and Topic says where to look for it, if that is known.
	ID    string `json:"id,omitempty"`
	Topic string `json:"topic,omitempty"`
	// Group keeps only that group's fate.
	Group string `json:"group,omitempty"`
}

// MessageDetail is a message, and what has become of it.
type MessageDetail struct {
	// Message has up to 4 MiB of the expanded body.
	Message Message `json:"message"`
	// Compression is zlib, lz4 or zstd if the body is stored compressed, in StoredBodyBytes.
	Compression     string `json:"compression,omitempty"`
	StoredBodyBytes int    `json:"storedBodyBytes"`
	// Held is set for a timer, a delayed message and a half message.
	Held *Held `json:"held,omitempty"`
	// Fates has the groups of the message's topic that the caller may see, by name. MoreGroups
	// counts those that a limit has left out; ask for such a group by its name.
	Fates      []Fate   `json:"fates"`
	MoreGroups int      `json:"moreGroups,omitempty"`
	Problems   []string `json:"problems,omitempty"`
}

// HeldState is what has become of a message that the broker holds for another topic.
type HeldState string

// The states of a held message.
const (
	HeldWaiting    HeldState = "waiting"
	HeldDelivered  HeldState = "delivered"
	HeldRecalled   HeldState = "recalled"
	HeldCommitted  HeldState = "committed"
	HeldRolledBack HeldState = "rolledBack"
	HeldDiscarded  HeldState = "discarded"
	HeldUnknown    HeldState = "unknown"
)

// Held describes a message that the broker holds, or has held, for another topic.
type Held struct {
	Kind  string    `json:"kind"` // timer, delay or transaction
	State HeldState `json:"state"`
	// Detail says the same in a sentence.
	Detail string `json:"detail"`
	// Topic is the destination.
	Topic      string `json:"topic"`
	DeliverAt  int64  `json:"deliverAt,omitempty"`
	Recallable bool   `json:"recallable,omitempty"`
	// LogOffset is that of the copy that was delivered, committed or discarded.
	LogOffset *int64 `json:"commitLogOffset,omitempty"`
}

// ShowMessage returns a message, and what has become of it.
func (c *Core) ShowMessage(ctx context.Context, from Caller, name MessageName) (detail MessageDetail, err error) {
	logOffset, err := c.resolve(ctx, from, name)
	if err != nil {
		return detail, err
	}
	r, err := c.Lookup(ctx, from, logOffset)
	if err != nil {
		return detail, err
	}
	s, err := c.newScanner(from, Selection{}, Paging{})
	if err != nil {
		return detail, err
	}
	defer s.close()
	detail = MessageDetail{StoredBodyBytes: len(r.Body()), Compression: compressionOf(r.SysFlag()), Fates: []Fate{}}
	if err := s.admit(len(r)); err != nil {
		return detail, err
	} else if detail.Message, err = s.showUpTo(r, maxExpandedBytes); err != nil {
		return detail, err
	}
	if record.HoldsOthers(detail.Message.Topic) {
		detail.Held, err = c.heldState(ctx, r)
	} else if r.Queued() {
		detail.Fates, detail.MoreGroups, err = c.fates(ctx, from, r, strings.TrimSpace(name.Group))
	}
	if err := s.tolerate(err); err != nil {
		return detail, err
	}
	detail.Problems = s.step.Problems
	return detail, nil
}

func compressionOf(sysFlag int32) string {
	if sysFlag&record.FlagCompressed == 0 {
		return ""
	}
	names := map[int32]string{0: "zlib", record.CodecZlib: "zlib", record.CodecLZ4: "lz4", record.CodecZstd: "zstd"}
	return cmp.Or(names[sysFlag&record.CodecMask], "unknown")
}

// resolve returns a message's log offset. Its copies share its UNIQ_KEY, so for that it prefers
// the first message in an ordinary topic, and otherwise the latest copy.
func (c *Core) resolve(ctx context.Context, from Caller, name MessageName) (int64, error) {
	if hasID := strings.TrimSpace(name.ID) != ""; hasID == (name.LogOffset != nil) {
		return 0, fault.Invalid("name the message either by its log offset or by its id")
	} else if !hasID {
		return *name.LogOffset, nil
	}
	request := SearchRequest{Topic: name.Topic, Selection: Selection{ID: name.ID}}
	original, latest, problem := int64(math.MaxInt64), int64(-1), ""
	for range maxIDSteps {
		found, err := c.Search(ctx, from, request)
		if err != nil {
			return 0, err
		}
		for _, m := range found.Messages {
			latest = max(latest, m.LogOffset)
			if !record.HoldsOthers(m.Topic) && !record.IsRetryOrDead(m.Topic) {
				original = min(original, m.LogOffset)
			}
		}
		problem = cmp.Or(problem, strings.Join(found.Problems, "; "))
		if request.Cursor = found.Cursor; found.Cursor == "" {
			break
		}
	}
	switch {
	case latest >= 0:
		return min(original, latest), nil
	case request.Cursor != "":
		return 0, fault.New(ErrBusy, "the search of all topics for the id %.80q takes too long; name the topic", name.ID)
	case problem != "":
		return 0, fault.New(fault.ErrNotFound, "no message with the id %.80q can be read: %s", name.ID, problem)
	}
	return 0, fault.New(fault.ErrNotFound, "no message has the id %.80q; it may have expired, or be on another broker", name.ID)
}

var errTooManyCopies = errors.New("too many messages have its UNIQ_KEY")

// eachCopy lends visit the later messages of a topic that have a key, newest first, until it returns false.
func (c *Core) eachCopy(ctx context.Context, of record.Record, topic, key string, visit func(record.Record) bool) error {
	if key == "" {
		return nil
	}
	// They are lent, and take no memory.
	const maxCopies, maxBytes = 4096, 256 << 20
	spans, more, damage := c.store.FindSome(ctx, engine.Search{
		Topic: topic, Key: key, MaxCount: maxCopies, MaxBytes: maxBytes, Within: record.Span{From: of.LogOffset() + 1, To: math.MaxInt64},
	})
	for _, span := range slices.Backward(spans) {
		var goOn bool
		if err := c.store.Lend(span, func(r record.Record) { goOn = visit(r) }); err != nil || !goOn {
			return cmp.Or(err, damage)
		}
	}
	if more && damage == nil {
		return errTooManyCopies
	}
	return damage
}

// heldState returns what has become of a record of a topic that holds others' messages.
func (c *Core) heldState(ctx context.Context, r record.Record) (held *Held, err error) {
	held = &Held{Kind: "transaction", State: HeldUnknown, Topic: string(r.Properties().Get(record.PropertyRealTopic))}
	switch string(r.Topic()) {
	case record.TimerTopic:
		err = c.describeTimer(ctx, r, held)
	case record.ScheduleTopic:
		err = c.describeDelayed(ctx, r, held)
	default:
		err = c.describeHalf(ctx, r, held)
	}
	switch {
	case err != nil:
		held.State, held.Detail = HeldUnknown, "What has become of it can't be told: "+err.Error()+"."
	case r.LogOffset() < c.store.State().DeletedBefore(held.Topic):
		*held = Held{Kind: held.Kind, State: HeldUnknown, Topic: held.Topic, DeliverAt: held.DeliverAt, Detail: "Its topic has been deleted since, so nobody gets it any more."}
	case held.Detail == "":
		held.Detail = "It no longer waits, and no copy of it was found in " + held.Topic + "."
	}
	if errors.Is(err, errTooManyCopies) {
		return held, nil
	}
	return held, err
}

func (c *Core) describeTimer(ctx context.Context, r record.Record, held *Held) error {
	held.Kind, held.DeliverAt = "timer", timer.Due(r)
	trail, err := c.store.Timers().Follow(ctx, r)
	switch {
	case err != nil:
		return err
	case trail.Waits:
		held.State, held.Detail, held.Recallable = HeldWaiting, "It waits for its time.", recallable(held.Topic)
	case trail.Recalled:
		held.State, held.Detail = HeldRecalled, "It has been recalled, and is never delivered."
	default:
		return c.findDelivery(ctx, r, held, func(fired record.Record) bool {
			ended, named := fired.EndsTimer()
			return named && ended == trail.QueueOffset || !named && timer.Slot(fired) == timer.Slot(r)
		})
	}
	return nil
}

func (c *Core) describeDelayed(ctx context.Context, r record.Record, held *Held) error {
	held.Kind = "delay"
	slot := record.ScheduleSlot{Level: r.QueueID() + 1, Offset: r.QueueOffset()}
	if queue, _ := c.store.Fetcher().Extent(r.Queue()); queue != nil {
		entry, err := queue.Entry(slot.Offset)
		if err != nil {
			return err
		}
		held.DeliverAt = delay.Due(r, entry, c.store.Options().DelayLevels)
	}
	if slot.Offset >= c.store.Delivered(slot.Level) {
		held.State, held.Detail = HeldWaiting, fmt.Sprintf("It waits in delay level %d.", slot.Level)
	}
	// A replica's delay offsets can be behind its log, so this comes in either case.
	return c.findDelivery(ctx, r, held, func(delivered record.Record) bool {
		named := delivered.Delivers()
		return named == slot || named.Level == 0 && delivered.StoreTime() >= held.DeliverAt && delivered.ReconsumeTimes() == r.ReconsumeTimes()
	})
}

// findDelivery looks for the copy that has delivered a timer or a delayed message.
func (c *Core) findDelivery(ctx context.Context, r record.Record, held *Held, delivers func(record.Record) bool) error {
	return c.eachCopy(ctx, r, held.Topic, string(r.Properties().Get(record.PropertyUniqueKey)), func(other record.Record) bool {
		if delivers(other) {
			held.State, held.LogOffset = HeldDelivered, new(other.LogOffset())
			held.Detail = fmt.Sprintf("It was delivered to %s at %s.", held.Topic, time.UnixMilli(other.StoreTime()).UTC().Format(time.RFC3339))
		}
		return held.LogOffset == nil
	})
}

func (c *Core) describeHalf(ctx context.Context, r record.Record, held *Held) error {
	outcome, err := c.transactions.OutcomeOf(ctx, r)
	switch outcome.State {
	case transaction.IsOpen:
		held.State, held.Detail = HeldWaiting, fmt.Sprintf("Its transaction is open. Check-backs so far: %d.", outcome.Checks)
	case transaction.Committed:
		held.State, held.Detail, held.LogOffset = HeldCommitted, "Its transaction has been committed.", &outcome.LogOffset
	case transaction.RolledBack:
		held.State, held.Detail = HeldRolledBack, "Its transaction has been rolled back, so it is never delivered."
	case transaction.Discarded:
		held.State, held.Detail, held.LogOffset = HeldDiscarded, "No producer has ended its transaction in time, so it has been discarded. A late commit still delivers it.", &outcome.LogOffset
	case transaction.Unknown:
		if c.IsReplica() {
			held.Detail = "This replica has no commit of it. The master knows whether it is open or rolled back."
		}
	}
	return err
}
