package recovery

import (
	"context"
	"runtime"
	"strconv"
	"sync"

	"github.com/silo/silo/internal/commitlog"
	"github.com/silo/silo/internal/consumequeue"
	"github.com/silo/silo/internal/record"
)

// A walk holds at most maxScanners × batchesAhead × batchSteps steps, about 100 MiB.
const (
	maxScanners  = 4
	batchesAhead = 128
	batchSteps   = 2048
)

// step is what a walk meets next: a record, a gap, or the blank that closes a
// segment. Of a record it keeps what queues and index are made from.
type step struct {
	consumequeue.Entry // for a blank, LogOffset is the segment's end

	queue       record.Queue
	queueOffset int64
	storeTime   int64
	hashes      []int32
	due         int64 // of one of RocketMQ 5's timers
	source      record.Source
	deletes     string
	gap         *commitlog.Gap

	blank, queued, indexed, timed, sealed, staleSeal, cover bool
}

// digester turns records into steps.
type digester struct {
	levels record.DelayLevels
	topics map[string]string
	last   string
	hashes []int32
}

const maxInternedTopics = 1 << 16

func (d *digester) intern(topic []byte) string {
	if d.last == string(topic) {
		return d.last
	}
	var known bool
	if d.last, known = d.topics[string(topic)]; !known {
		if d.topics == nil || len(d.topics) == maxInternedTopics {
			d.topics = make(map[string]string)
		}
		d.last = string(topic)
		d.topics[d.last] = d.last
	}
	return d.last
}

func (d *digester) digest(item commitlog.Item) step {
	r := item.Record
	if r == nil {
		return step{gap: item.Gap}
	}
	topic := d.intern(r.Topic())
	if cap(d.hashes)-len(d.hashes) < 8 {
		d.hashes = make([]int32, 0, batchSteps)
	}
	route, hashes := r.Route(d.levels, d.hashes)
	d.hashes = hashes[len(hashes):]
	s := step{
		Entry:       consumequeue.Entry{LogOffset: item.Offset, Size: int32(len(r)), TagCode: route.TagCode(r.StoreTime())},
		queue:       record.Queue{Topic: topic, ID: r.QueueID()},
		queueOffset: r.QueueOffset(),
		storeTime:   r.StoreTime(),
		hashes:      hashes,
		queued:      r.Queued(),
		indexed:     r.Indexed(),
		timed:       route.Timed,
		sealed:      item.Sealed,
		staleSeal:   !item.Sealed && r.HasSeal(),
		cover:       r.IsCover(),
	}
	if item.Sealed {
		s.source, s.deletes = r.Source(), r.Deletes()
	}
	if topic == record.TimerTopic {
		s.due, _ = strconv.ParseInt(string(r.Properties().Get(record.PropertyTimerDue)), 10, 64)
	}
	return s
}

// lane carries one segment's steps from its scanner.
type lane struct {
	batches chan []step
	err     error // set before batches is closed
}

// walk calls visit with each step of the segments from the record boundary at
// from up to the one that holds last, in order, until it returns false. The
// segments are read and checked in parallel.
func (inv *inventory) walk(ctx context.Context, stage string, from, last int64, visit func(*step) (bool, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	var scanners sync.WaitGroup
	defer scanners.Wait()
	defer cancel()

	total := inv.log.Floor(last) + inv.log.Size - from
	spent := make(chan []step, batchesAhead)
	var lanes []*lane
	for next := from; ; lanes = lanes[1:] {
		for ; len(lanes) < min(runtime.GOMAXPROCS(0), maxScanners) && inv.log.Floor(next) <= last; next = inv.log.Floor(next) + inv.log.Size {
			l, start := &lane{batches: make(chan []step, batchesAhead)}, next
			lanes = append(lanes, l)
			scanners.Go(func() { inv.fill(ctx, l, start, spent) })
		}
		if len(lanes) == 0 {
			inv.report(stage, total, total)
			return nil
		}
		for batch := range lanes[0].batches {
			for i := range batch {
				if more, err := visit(&batch[i]); !more || err != nil {
					inv.report(stage, total, total)
					return err
				}
			}
			if done := batch[len(batch)-1].LogOffset - from; done > 0 && done < total {
				inv.report(stage, done, total)
			}
			select {
			case spent <- batch[:0]:
			default:
			}
		}
		if lanes[0].err != nil {
			return lanes[0].err
		}
	}
}

func (inv *inventory) report(stage string, done, total int64) {
	if inv.Progress != nil {
		inv.Progress(stage, done, total)
	}
}

func (inv *inventory) fill(ctx context.Context, l *lane, from int64, spent <-chan []step) {
	defer close(l.batches)
	var batch []step
	send := func() bool {
		select {
		case l.batches <- batch:
		case <-ctx.Done():
		}
		select {
		case batch = <-spent:
		default:
			batch = nil
		}
		return ctx.Err() == nil
	}
	digester := digester{levels: inv.DelayLevels}
	closed, err := inv.scanSegment(&commitlog.Scanner{Encoded: inv.encoded()}, from, func(item commitlog.Item) bool {
		batch = append(batch, digester.digest(item))
		return len(batch) < batchSteps || send()
	})
	if closed {
		batch = append(batch, step{blank: true, Entry: consumequeue.Entry{LogOffset: inv.log.Floor(from) + inv.log.Size}})
	}
	if len(batch) > 0 {
		send()
	}
	if l.err = err; err == nil {
		l.err = context.Cause(ctx)
	}
}
