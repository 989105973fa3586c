// Package consumequeue keeps the consume queues: for each queue, the list of where its messages
// are in the commit log. New entries collect in memory and are written out in batches.
package consumequeue

import (
	"encoding/binary"
	"math"
	"sort"

	"github.com/silo/silo/internal/record"
)

// EntrySize is the size of an encoded Entry.
const EntrySize = 20

// Entries.Append doubles its buffer up to this size. Larger buffers grow by less, to save memory.
const doubledBytes = 1 << 20

var be = binary.BigEndian

// Entry points at one record.
type Entry struct {
	LogOffset int64
	Size      int32
	TagCode   int64
}

// Filler pads a queue's first file up to the queue's first entry.
var Filler = Entry{Size: math.MaxInt32}

// Present reports whether RocketMQ considers the entry to be in use.
func (e Entry) Present() bool { return e.LogOffset >= 0 && e.Size > 0 }

// Expired reports whether the entry is a Filler, or is in use and points before logStart.
func (e Entry) Expired(logStart int64) bool {
	return e == Filler || e.Present() && e.LogOffset < logStart
}

// End returns the log offset after the entry's record.
func (e Entry) End() int64 { return e.LogOffset + int64(e.Size) }

// SameRecord reports whether both entries point at the same record.
func (e Entry) SameRecord(other Entry) bool {
	return e.LogOffset == other.LogOffset && e.Size == other.Size
}

// Extended reports whether TagCode is an address in consumequeue_ext rather than a
// hash. In that case the tag must be read from the record.
func (e Entry) Extended() bool { return e.TagCode < math.MinInt32 }

// Entries is a sequence of encoded entries.
type Entries []byte

// Len returns the number of entries.
func (es Entries) Len() int { return len(es) / EntrySize }

// At returns entry i.
func (es Entries) At(i int) Entry {
	p := es[i*EntrySize:][:EntrySize]
	return Entry{LogOffset: int64(be.Uint64(p)), Size: int32(be.Uint32(p[8:])), TagCode: int64(be.Uint64(p[12:]))}
}

// Append appends an entry and returns the extended slice.
func (es Entries) Append(e Entry) Entries {
	if cap(es)-len(es) < EntrySize && len(es) < doubledBytes {
		// append would grow by a quarter, and so copy four times as much.
		es = append(make(Entries, 0, 2*len(es)+EntrySize), es...)
	}
	return be.AppendUint64(be.AppendUint32(be.AppendUint64(es, uint64(e.LogOffset)), uint32(e.Size)), uint64(e.TagCode))
}

// before returns the leading entries that point before logOffset.
func (es Entries) before(logOffset int64) Entries {
	n := es.Len()
	if n > 0 && es.At(n-1).LogOffset >= logOffset {
		n = sort.Search(n, func(i int) bool { return es.At(i).LogOffset >= logOffset })
	}
	return es[:n*EntrySize]
}

// Extent is the range of offsets that a queue holds.
type Extent struct {
	Queue    record.Queue
	Min, Max int64        // Max is the next offset
	Lost     record.Spans // the offsets in the range whose messages were lost to damage
}

// Len returns the number of messages in the extent, not counting lost offsets.
func (e Extent) Len() int64 { return e.Max - e.Min - e.Lost.Len() }
