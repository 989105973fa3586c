package jsonl

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

// maxTimerLines bounds the lines that a timerLedger remembers.
const maxTimerLines = 1_000_000

// isFired reports whether a message is the copy with which a timer was delivered.
func isFired(m *silo.Message) bool {
	return m.Properties[timer.PropertyDequeued] != "" && m.Properties[timer.PropertySlot] != "" && m.Properties[record.PropertyRealTopic] == m.Queue.Topic
}

// asTimer turns a record of the timer queue, or its fired copy, into the message that was
// put. It returns false if the record names no destination.
func asTimer(m silo.Message) (silo.Message, bool) {
	var p record.Properties
	for _, name := range []string{timer.PropertyDue, timer.PropertySlot, record.PropertyRealTopic, record.PropertyRealQueue} {
		p = p.Add(name, m.Properties[name])
	}
	r := record.Record(record.Append(nil, &record.Draft{Queue: record.TimerQueue, Properties: p}))
	to, ok := r.Destination()
	m.Queue, m.DeliverAt = silo.Queue(to), time.UnixMilli(timer.Due(r))
	return m, ok && m.Properties[timer.PropertySlot] != ""
}

type digest [16]byte

func digestOf(body []byte, parts ...any) digest {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%#v", parts)
	_, _ = hash.Write(body)
	return digest(hash.Sum(nil))
}

// nameOf is what a recall record of RocketMQ knows of its timers.
func nameOf(m *silo.Message, key string) digest {
	return digestOf(nil, key, m.Properties[record.PropertyRealTopic], m.Properties[timer.PropertySlot])
}

// contentOf is the same for a timer and all its copies. A key is not enough, since a timer
// may have none, or share it with others.
func contentOf(m *silo.Message) digest {
	p := m.Properties
	return digestOf(m.Body, p[record.PropertyUniqueKey], p[record.PropertyRealTopic], p[record.PropertyRealQueue],
		p[timer.PropertySlot], p[timer.PropertyDue], m.BornTime.UnixMilli(), m.ReconsumeTimes)
}

// A timerLedger finds the timers that still wait at the end of the input. Any later line can
// end a timer, so their lines are held in a temporary file until then.
//
// In a dump, Silo's records name the timers that they end. Other records are matched by
// content, and need not follow their timers: get prints queue by queue.
type timerLedger struct {
	file     *os.File
	lines    *bufio.Writer
	noted    int
	held     []heldTimer
	byOffset map[int64]int  // the index in held, by the offset in the timer queue
	waiting  map[digest]int // by content, the timers less the records that end one
	recalled map[digest]bool
	// strayRecall is the first line that recalls a timer from before the input.
	strayRecall int
}

type heldTimer struct {
	content digest
	line    int
	size    int32
	ended   bool
}

func newTimerLedger() *timerLedger {
	return &timerLedger{byOffset: map[int64]int{}, waiting: map[digest]int{}, recalled: map[digest]bool{}}
}

// note takes account of a line. It reports whether the line was one of the timer queue,
// and needs nothing more. If it fails, the ledger is as before.
func (t *timerLedger) note(next *item) (taken bool, err error) {
	m := &next.message
	inQueue, named := m.Queue.Topic == record.TimerTopic, len(next.endsTimers) > 0
	if !inQueue && !named && !isFired(m) {
		return false, nil
	} else if t.noted += max(len(next.endsTimers), 1); t.noted > maxTimerLines {
		return false, fmt.Errorf("--keep-timers handles %d lines of timers and their copies at most; copy a whole store's timers with silo get --waiting", maxTimerLines)
	}
	recalls := m.Properties[timer.PropertyRecalls]
	switch {
	case inQueue && recalls == "":
		return true, t.hold(next)
	case named:
		if !t.end(next.endsTimers) && inQueue && t.strayRecall == 0 {
			t.strayRecall = next.line
		}
	case inQueue: // some releases of RocketMQ put the topic before the key
		t.recalled[nameOf(m, strings.TrimPrefix(recalls, m.Properties[record.PropertyRealTopic]+"+"))] = true
	default:
		t.waiting[contentOf(m)]--
	}
	return inQueue, nil
}

func (t *timerLedger) hold(next *item) error {
	if _, ok := asTimer(next.message); !ok {
		return fmt.Errorf("the timer needs the properties %s, %s and %s; to time a message, give its own topic and deliverAt",
			record.PropertyRealTopic, record.PropertyRealQueue, timer.PropertySlot)
	} else if err := t.write(next.text); err != nil {
		return fmt.Errorf("can't hold the timers in a temporary file: %w; set TMPDIR to a directory with room", err)
	}
	t.end(next.endsTimers)
	content := contentOf(&next.message)
	// A rolled copy takes the place of its original, unless that lies before the input.
	if len(next.endsTimers) > 0 || next.message.Properties[timer.PropertyRolls] == "" || t.waiting[content] == 0 {
		t.waiting[content]++
	}
	t.byOffset[next.queueOffset] = len(t.held)
	t.held = append(t.held, heldTimer{content: content, line: next.line, size: int32(len(next.text))})
	return nil
}

func (t *timerLedger) write(line []byte) (err error) {
	if t.file == nil {
		if t.file, err = os.CreateTemp("", "silo-timers-"); err != nil {
			return err
		}
		t.lines = bufio.NewWriterSize(t.file, readBufferBytes)
		// Removed at once, so that not even a kill leaves messages behind.
		if err := os.Remove(t.file.Name()); err != nil {
			return err
		}
	}
	_, err = t.lines.Write(line)
	return err
}

// end ends the timers at offsets of the timer queue, and reports whether all were held.
func (t *timerLedger) end(offsets []int64) bool {
	all := true
	for _, offset := range offsets {
		i, found := t.byOffset[offset]
		if found && !t.held[i].ended {
			t.held[i].ended = true
			t.waiting[t.held[i].content]--
		}
		all = all && found
	}
	return all
}

// rest yields the timers that nothing has ended, as messages for their destinations.
func (t *timerLedger) rest() iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		if len(t.held) == 0 {
			return
		}
		err := t.lines.Flush()
		lines := bufio.NewReaderSize(io.NewSectionReader(t.file, 0, 1<<62), readBufferBytes)
		for _, held := range t.held {
			text := make([]byte, held.size)
			if err == nil {
				_, err = io.ReadFull(lines, text)
			}
			if err != nil {
				yield(item{}, fmt.Errorf("the timers from line %d on are not stored, because their temporary file failed: %w", held.line, err))
				return
			}
			if held.ended || t.waiting[held.content] <= 0 {
				continue
			}
			t.waiting[held.content]--
			next := parse(held.line, text)
			if t.recalled[nameOf(&next.message, next.message.Properties[record.PropertyUniqueKey])] {
				continue
			}
			next.message, _ = asTimer(next.message)
			if !yield(next, next.err) {
				return
			}
		}
	}
}

func (t *timerLedger) close() {
	if t.file != nil {
		_ = t.file.Close() // nothing in it is needed any more
	}
}
