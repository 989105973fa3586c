package timer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// Kind says what a timer is for. Kinds are bits, and can be combined to select timers.
type Kind uint8

// The kinds.
const (
	Ordinary Kind = 1 << iota
	Retry         // it is bound for a retry topic
	Pop           // it is one of RocketMQ's records of a pop or its acknowledgement
	AnyKind  = Ordinary | Retry | Pop
)

// An entry is what the index knows of a timer.
type entry struct {
	due       int64
	offset    int64 // in the timer queue
	logOffset int64
	size      int32 // 0 if the record could not be read; then only offset is known
	topicHash int32 // of the destination
	kind      Kind
}

func entryOf(r record.Record) entry {
	topic := r.Properties().Get(record.PropertyRealTopic)
	return entry{due: Due(r), offset: r.QueueOffset(), logOffset: r.LogOffset(), size: int32(len(r)), topicHash: record.Hash(topic), kind: kindFor(topic)}
}

func kindFor(topic []byte) Kind {
	switch {
	case bytes.HasPrefix(topic, []byte(record.RetryPrefix)):
		return Retry
	case bytes.HasPrefix(topic, []byte(record.RevivePrefix)):
		return Pop
	}
	return Ordinary
}

// unreadable returns the entry of a timer that can't be read. It counts as due, so that
// the record is tried again. It may be of any kind, which only its record can tell.
func unreadable(offset int64) entry { return entry{offset: offset, kind: AnyKind} }

func (e entry) known() bool { return e.size > 0 }

func byDue(a, b entry) int {
	return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.offset, b.offset))
}

func byOffset(a, b entry) int { return cmp.Compare(a.offset, b.offset) }

// An encoded entry is its fields in order, with the offset relative to its page.
const entrySize = 8 + 2 + 8 + 4 + 4 + 1

var be = binary.BigEndian

func (e entry) appendTo(data []byte) []byte {
	data = be.AppendUint16(be.AppendUint64(data, uint64(e.due)), uint16(e.offset%pageSize))
	data = be.AppendUint32(be.AppendUint64(data, uint64(e.logOffset)), uint32(e.size))
	return append(be.AppendUint32(data, uint32(e.topicHash)), byte(e.kind))
}

const (
	pageSize   = 1 << 14 // how many offsets of the timer queue a page covers
	windowSize = 256     // how many of a page's timers are loaded into the schedule at once
)

// A page is the timers of one range of the timer queue. Their entries are in a file, sorted
// by due time, and only this much of them stays in memory. Its exported fields are in snapshots.
type page struct {
	Number   int64
	Waiting  []byte // a bit for each offset
	Count    int    // of those bits
	Earliest int64  // no waiting timer is due before this
	Kinds    Kind
	Sum      uint32 // the CRC of its file

	windows []window // of its file, once that has been read whole
}

// A window is a part of a page's file that can be read and checked by itself.
type window struct {
	first entry
	size  int
	sum   uint32
	ended bool // none of its timers waits, so it need not be read again
}

func newPage(number int64) *page {
	return &page{Number: number, Waiting: make([]byte, pageSize/8), Earliest: math.MaxInt64}
}

func (p *page) first() int64 { return p.Number * pageSize }

func (p *page) waits(offset int64) bool { return p.Waiting[offset%pageSize/8]&(1<<(offset%8)) != 0 }

func (p *page) flip(offset int64) { p.Waiting[offset%pageSize/8] ^= 1 << (offset % 8) }

// decode appends those of the encoded entries that still wait.
func (p *page) decode(entries []entry, data []byte) []entry {
	for ; len(data) >= entrySize; data = data[entrySize:] {
		if e := p.entryAt(data); p.waits(e.offset) {
			entries = append(entries, e)
		}
	}
	return entries
}

func (p *page) entryAt(data []byte) entry {
	return entry{
		due: int64(be.Uint64(data)), offset: p.first() + int64(be.Uint16(data[8:]))%pageSize, logOffset: int64(be.Uint64(data[10:])),
		size: int32(be.Uint32(data[18:])), topicHash: int32(be.Uint32(data[22:])), kind: Kind(data[26]),
	}
}

// pageFiles reads and writes the files of pages. They are never synced, because one that
// is missing or does not have its page's Sum is made again from the log.
type pageFiles struct {
	dir      checkpoint.Dir
	readOnly bool
	buffer   []byte
}

func (f *pageFiles) folder() string { return f.dir.Join(checkpoint.SiloDir, record.Timers.String()) }

func (f *pageFiles) path(p *page) string { return f.folder() + "/" + segment.Name(p.first()) }

// write sorts the entries, and stores them as a page's file.
func (f *pageFiles) write(p *page, entries []entry) error {
	slices.SortFunc(entries, byDue)
	data := f.buffer[:0]
	for _, e := range entries {
		data = e.appendTo(data)
	}
	f.buffer, p.Sum, p.windows = data, crc32.ChecksumIEEE(data), nil
	if f.readOnly {
		return nil
	}
	if err := vfs.MkdirAll(f.dir.FS, f.folder()); err != nil {
		return err
	}
	return vfs.With(f.dir.FS, f.path(p), vfs.Create, func(file vfs.File) error {
		if _, err := file.WriteAt(data, 0); err != nil {
			return err
		}
		return file.Truncate(int64(len(data)))
	})
}

// read returns a page's file, or nil if that is not intact. It is valid until the next call.
func (f *pageFiles) read(p *page) (data []byte, err error) {
	err = vfs.With(f.dir.FS, f.path(p), vfs.ReadOnly, func(file vfs.File) error {
		size, err := file.Size()
		if err != nil {
			return err
		}
		f.buffer = slices.Grow(f.buffer[:0], pageSize*entrySize)[:min(size, pageSize*entrySize)]
		return vfs.ReadPadded(file, f.buffer, 0)
	})
	if err != nil || len(f.buffer) == 0 || crc32.ChecksumIEEE(f.buffer) != p.Sum {
		return nil, err
	}
	if p.windows == nil {
		for part := range slices.Chunk(f.buffer, windowSize*entrySize) {
			p.windows = append(p.windows, window{first: p.entryAt(part), size: len(part), sum: crc32.ChecksumIEEE(part)})
		}
	}
	return f.buffer, nil
}

// readWindow is like read, for one of the page's windows. It leaves errors for read to report.
func (f *pageFiles) readWindow(p *page, i int) []byte {
	f.buffer = slices.Grow(f.buffer[:0], p.windows[i].size)[:p.windows[i].size]
	if vfs.ReadAt(f.dir.FS, f.path(p), f.buffer, int64(i)*windowSize*entrySize) != nil || crc32.ChecksumIEEE(f.buffer) != p.windows[i].sum {
		return nil
	}
	return f.buffer
}

// removeExcept removes the files of all pages but these.
func (f *pageFiles) removeExcept(pages map[int64]*page) error {
	files, err := vfs.List(f.dir.FS, f.folder())
	for _, file := range files {
		if first, ok := segment.ParseName(file.Name); ok && pages[first/pageSize] == nil {
			if err := vfs.Remove(f.dir.FS, f.folder()+"/"+file.Name); err != nil {
				return err
			}
		}
	}
	return err
}
