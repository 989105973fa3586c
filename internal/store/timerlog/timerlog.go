// Package timerlog writes the files from which RocketMQ 5 fires its timers, so that it
// can take a directory back.
//
//	timerlog/          a unit for each timer that RocketMQ has taken from the timer queue
//	timerwheel         for each time slot, the position of its last unit
//	config/timercheck  RocketMQ's checkpoint for the timers
//
// A unit has 52 bytes:
//
//	0 size | 4 previous unit of the slot | 12 flags | 16 write time | 24 slot time minus
//	write time | 28 log offset | 36 record size | 40 topic hash | 44 unused
package timerlog

import (
	"encoding/binary"
	"iter"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

// Names of files and directories, relative to a store's directory.
const (
	LogDir         = "timerlog"
	CheckpointFile = "config/timercheck"
	wheelFile      = "timerwheel"
)

const (
	unitSize, blankSize = 52, 16
	plainFlag, rollFlag = 1, 2
	blankMagic          = 0xCBD43194
	defaultFileBytes    = 100 << 20
	writeBytes          = 1 << 20
)

var be = binary.BigEndian

// SecondOf rounds a time in Unix milliseconds down to its second.
func SecondOf(millis int64) int64 { return millis / 1000 * 1000 }

// Checkpoint holds the first fields of timercheck. It says that each timer before
// MasterOffset in the timer queue has ended, if it was due by ReadTime.
type Checkpoint struct {
	ReadTime                  int64
	Flushed                   int64 // a position in the timer log
	QueueOffset, MasterOffset int64
}

// Covers reports whether the checkpoint says that a timer has ended.
func (c Checkpoint) Covers(offset, due int64) bool {
	return offset < c.MasterOffset && due <= c.ReadTime
}

// Unit is one timer in the timer log.
type Unit struct {
	// Time is when RocketMQ acts, once that slot has ended. Units of one second must have the
	// same Time, because they are chained, and a slot can be shorter than a second.
	Time int64
	// Roll makes RocketMQ append the timer to the timer queue again, instead of firing it.
	Roll      bool
	LogOffset int64
	Size      int32
	TopicHash int32
}

// Replace replaces RocketMQ's files. units must be in log order. now is in Unix milliseconds.
//
// The checkpoint is first moved back to firstWaiting, an offset in the timer queue. So if
// this is interrupted, RocketMQ may fire timers twice, but loses none. The wheel is
// removed, and RocketMQ rebuilds it from the units because Flushed is 0.
//
// The wheel and the units point at positions in the timer log. If an old pointer met a new
// unit, or the reverse, a timer would fire in another's slot. So each step is durable before
// the next begins.
func Replace(dir checkpoint.Dir, c Checkpoint, firstWaiting, now int64, units iter.Seq2[Unit, error]) error {
	for _, name := range []string{checkpoint.ConfigDir, LogDir} {
		if err := vfs.MkdirAll(dir.FS, dir.Join(name)); err != nil {
			return err
		}
	}
	if err := writeCheckpoint(dir, Checkpoint{ReadTime: c.ReadTime, QueueOffset: firstWaiting, MasterOffset: firstWaiting}); err != nil {
		return err
	}
	if err := removeWheels(dir); err != nil {
		return err
	}
	for _, name := range []string{checkpoint.ConfigDir, ""} {
		if err := dir.FS.SyncDir(dir.Join(name)); err != nil {
			return err
		}
	}
	fileBytes, err := clearLog(dir)
	if err != nil {
		return err
	}
	if err := writeLog(dir, fileBytes, now, units); err != nil {
		return err
	}
	return writeCheckpoint(dir, c)
}

func writeCheckpoint(dir checkpoint.Dir, c Checkpoint) error {
	return dir.WriteFields(CheckpointFile, vfs.Create, struct {
		Checkpoint
		_ [4096 - 4*8]byte
	}{Checkpoint: c})
}

// removeWheels removes the wheel and its snapshots.
func removeWheels(dir checkpoint.Dir) error {
	entries, err := vfs.List(dir.FS, dir.Path)
	for _, entry := range entries {
		number, snapshot := strings.CutPrefix(entry.Name, wheelFile+".")
		if _, bad := strconv.ParseUint(number, 10, 63); entry.Name == wheelFile || snapshot && bad == nil {
			if err := vfs.Remove(dir.FS, dir.Join(entry.Name)); err != nil {
				return err
			}
		}
	}
	return err
}

// clearLog removes all files but the one at position 0, which writeLog replaces in one step.
// It returns their length, which is RocketMQ's mappedFileSizeTimerLog.
func clearLog(dir checkpoint.Dir) (fileBytes int64, err error) {
	old, _, err := segment.List(dir.FS, dir.Join(LogDir))
	if err != nil || len(old) == 0 {
		return defaultFileBytes, err
	}
	if fileBytes = old[0].Length; fileBytes < unitSize+blankSize {
		fileBytes = defaultFileBytes
	}
	if old[0].Start != 0 { // that file has expired, and an empty one must preserve the length
		if err := writeLog(dir, fileBytes, 0, func(func(Unit, error) bool) {}); err != nil {
			return 0, err
		}
	}
	for _, file := range old {
		if file.Start == 0 {
			continue
		}
		if err := vfs.Remove(dir.FS, file.Path); err != nil {
			return 0, err
		}
	}
	return fileBytes, dir.FS.SyncDir(dir.Join(LogDir))
}

// writeLog always writes a first file, whose length preserves fileBytes.
func writeLog(dir checkpoint.Dir, fileBytes, now int64, units iter.Seq2[Unit, error]) error {
	next, stop := iter.Pull2(units)
	defer stop()
	w := logWriter{fileBytes: fileBytes, now: now, next: next, last: map[int64]int64{}}
	for ; !w.done; w.start += w.fileBytes {
		// RocketMQ does not start with a stray file in its directory, so the file is made elsewhere.
		spare := dir.Join(checkpoint.SiloDir, LogDir)
		if err := vfs.Install(dir.FS, spare, w.fill); err != nil {
			return err
		}
		if err := dir.FS.Rename(spare, dir.Join(LogDir, segment.Name(w.start))); err != nil {
			return err
		}
		if err := dir.FS.SyncDir(dir.Join(LogDir)); err != nil {
			return err
		}
	}
	return nil
}

type logWriter struct {
	fileBytes, now int64
	next           func() (Unit, error, bool)
	last           map[int64]int64 // for each Time, the position of its last unit

	start int64 // the position of the file that is being written
	done  bool
}

// fill writes one file.
func (w *logWriter) fill(file vfs.File) error {
	if err := file.Truncate(w.fileBytes); err != nil {
		return err
	}
	var data []byte
	for at, full := int64(0), false; !full && !w.done; {
		end := at + int64(len(data))
		if left := w.fileBytes - end; left < unitSize+blankSize {
			data, full = be.AppendUint32(be.AppendUint64(be.AppendUint32(data, uint32(left)), 0), blankMagic), true
		} else if u, err, found := w.next(); err != nil {
			return err
		} else if found {
			data = w.appendUnit(data, u, w.start+end)
		} else {
			w.done = true
		}
		if len(data) >= writeBytes || len(data) > 0 && (full || w.done) {
			if _, err := file.WriteAt(data, at); err != nil {
				return err
			}
			at, data = at+int64(len(data)), data[:0]
		}
	}
	return nil
}

func (w *logWriter) appendUnit(data []byte, u Unit, position int64) []byte {
	previous, chained := w.last[u.Time]
	if !chained {
		previous = -1
	}
	w.last[u.Time] = position
	flags, written := uint32(plainFlag), min(w.now, u.Time)
	if u.Roll {
		flags |= rollFlag
	}
	data = be.AppendUint32(be.AppendUint64(be.AppendUint32(data, unitSize), uint64(previous)), flags)
	data = be.AppendUint32(be.AppendUint64(data, uint64(written)), uint32(u.Time-written))
	data = be.AppendUint32(be.AppendUint64(data, uint64(u.LogOffset)), uint32(u.Size))
	return be.AppendUint64(be.AppendUint32(data, uint32(u.TopicHash)), 0)
}
