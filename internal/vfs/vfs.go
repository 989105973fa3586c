// Package vfs is the store's only door to the file system, so that tests can
// put a crashing or failing one behind it.
//
// Nothing is durable until it is synced. File.Sync covers a file's bytes and
// length; FS.SyncDir covers the names in one directory. A new file needs both.
// After a failed sync, reads may return bytes that the disk does not hold, and
// a later sync may succeed without writing them.
package vfs

import (
	"io"
	"io/fs"
	"math/bits"
)

// Mode says how a file is opened.
type Mode int

// The ways to open a file. None of them truncates it.
const (
	ReadOnly  Mode = iota
	ReadWrite      // the file must exist
	Create         // ReadWrite, and the file is made if it is missing
)

// FS is a file system. Errors match fs.ErrNotExist, fs.ErrExist and the
// syscall errors as those of package os do.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir makes one directory, whose parent must exist.
	Mkdir(path string) error
	// List returns a directory's entries sorted by name, following symbolic links.
	List(dir string) ([]Entry, error)
	Stat(path string) (Info, error)
	// Rename replaces to, atomically.
	Rename(from, to string) error
	// Remove removes a file or an empty directory.
	Remove(path string) error
	SyncDir(dir string) error
	// Space describes the disk that holds path.
	Space(path string) (Space, error)
}

// Entry is a name in a directory.
type Entry struct {
	Name  string
	IsDir bool
}

// Info describes a file.
type Info struct {
	Size  int64
	IsDir bool
}

// Space is the state of a disk, in bytes. The zero Space is that of a file system
// which does not tell its size, as some network and FUSE ones don't.
type Space struct {
	Used, Free int64
}

// maxSpace keeps sums of sizes from overflowing. Some file systems claim 8 EiB.
const maxSpace = 1 << 61

// spaceOf takes the counts of statfs, and the size of the blocks that they count.
func spaceOf(total, free, available, blockBytes uint64) Space {
	if total == 0 || blockBytes == 0 {
		return Space{}
	}
	bytes := func(blocks uint64) int64 { return int64(min(blocks, maxSpace/blockBytes) * blockBytes) }
	return Space{Used: bytes(total - min(free, total)), Free: bytes(available)}
}

// Known reports whether the file system has told its size.
func (s Space) Known() bool { return s != Space{} }

// Percent returns how much of the disk is in use, rounded up as df does. It is 0
// if that is not known.
func (s Space) Percent() int {
	used := uint64(max(s.Used, 0))
	high, low := bits.Mul64(used, 100)
	percent, rest := bits.Div64(high, low, max(used+uint64(max(s.Free, 0)), 1))
	return int(percent + min(rest, 1))
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Truncate sets the length. Growth reads as zeros and takes no space.
	Truncate(size int64) error
	// Reserve takes disk space for a range within the file's length, so that
	// writing there does not find the disk full.
	Reserve(off, n int64) error
	// Sync makes the bytes and the length durable, mapped writes included.
	Sync() error
	// NextData returns the first position at or after off that may hold
	// something other than zeros, or the file's length if none does.
	NextData(off int64) (int64, error)
	// NextHole returns the end of the data that NextData has found at off.
	NextHole(off int64) (int64, error)
	// Map maps the first size bytes, writable if the file is. A file has one
	// mapping at most, and Close ends it.
	Map(size int64) (Mapping, error)
	// TryLock takes, until Close, the lock on the first byte that a JVM's
	// FileChannel.tryLock also takes. It returns false if another holds it.
	TryLock() (bool, error)
	// Locked reports whether another open file holds that lock.
	Locked() (bool, error)
}

// Mapping is a file's bytes in memory, coherent with ReadAt and WriteAt.
type Mapping interface {
	// Bytes may be read only inside Guard, and never written.
	Bytes() []byte
	// Write copies p into the mapping at off. It guards itself.
	Write(p []byte, off int64) error
	// Warm takes the page faults that writing to a range would, as far as the
	// system can. It changes no byte, and the next sync writes the range.
	Warm(off, n int64)
	// Detach takes the pages of a range out of the mapping until their next use.
	// It changes no byte, and the next sync still writes what was written to them.
	Detach(off, n int64)
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
