package epoch

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// RocketMQ's epochFileCheckpoint is text:
//
//	2            the number of epochs
//	513449650    the CRC-32 of the lines below, without its top bit; 0 means unchecked
//	1-0          an epoch's number and start
//	2-201

const (
	maxFileBytes = 16 << 20
	backupFile   = checkpoint.EpochFile + ".bak"
)

// File is a store's epoch file. Calls to Save must not overlap.
type File struct {
	dir   checkpoint.Dir
	saved atomic.Pointer[List]
}

// Open reads the epoch file, which need not exist. RocketMQ overwrites the file in place, so a crash
// can leave it broken, and then its backup is used.
func Open(dir checkpoint.Dir) (*File, error) {
	list, err := read(dir, checkpoint.EpochFile)
	if errors.Is(err, errBroken) {
		if list, err = read(dir, backupFile); err != nil {
			return nil, fault.Invalid("%s is damaged, and has no good backup; move it and %s away, and the broker joins its group as a new replica",
				dir.Join(checkpoint.EpochFile), checkpoint.IdentityFile)
		}
	}
	f := &File{dir: dir}
	f.saved.Store(&list)
	return f, vfs.IgnoreMissing(err)
}

// List returns what the file holds. After a crash or a cut, the log may not reach all of these epochs.
func (f *File) List() List { return *f.saved.Load() }

// Save replaces the file, atomically and durably. An empty list removes it.
func (f *File) Save(list List) error {
	if slices.Equal(list, f.List()) {
		return nil
	}
	// RocketMQ would fall back on a backup that is out of date.
	err := vfs.Remove(f.dir.FS, f.dir.Join(backupFile))
	if path := f.dir.Join(checkpoint.EpochFile); err == nil && len(list) == 0 {
		err = errors.Join(vfs.Remove(f.dir.FS, path), f.dir.FS.SyncDir(f.dir.Path))
	} else if err == nil {
		err = f.dir.WithRoom(func() error { return vfs.Replace(f.dir.FS, path, encode(list)) })
	}
	if err != nil {
		return fmt.Errorf("saving the epochs: %w", err)
	}
	f.saved.Store(&list)
	return nil
}

func lines(list List) (text []byte) {
	for _, e := range list {
		text = fmt.Appendf(text, "%d-%d\n", e.Number, e.Start)
	}
	return text
}

func checksum(list List) string { return fmt.Sprint(crc32.ChecksumIEEE(lines(list)) & math.MaxInt32) }

func encode(list List) []byte {
	return fmt.Appendf(nil, "%d\n%s\n%s", len(list), checksum(list), lines(list))
}

var errBroken = errors.New("the epoch file is broken")

func read(dir checkpoint.Dir, name string) (List, error) {
	data, err := vfs.ReadFile(dir.FS, dir.Join(name), maxFileBytes)
	if err != nil {
		return nil, err
	}
	fields := strings.Fields(strings.TrimPrefix(string(data), "\ufeff"))
	if len(fields) < 2 || fields[0] != strconv.Itoa(len(fields)-2) {
		return nil, errBroken
	}
	var list List
	for _, field := range fields[2:] {
		var e Epoch
		if _, err := fmt.Sscanf(field, "%d-%d", &e.Number, &e.Start); err != nil {
			return nil, errBroken
		}
		list = append(list, e)
	}
	if !list.Valid() || fields[1] != "0" && fields[1] != checksum(list) {
		return nil, errBroken
	}
	return list, nil
}

// Valid reports whether the numbers rise and the starts don't fall.
func (l List) Valid() bool {
	var before Epoch
	for _, e := range l {
		if e.Number <= before.Number || e.Number > math.MaxInt32 || e.Start < before.Start {
			return false
		}
		before = e
	}
	return true
}
