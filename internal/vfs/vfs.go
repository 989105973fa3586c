// Package vfs is the store's only access to the file system, so that tests can
// substitute one that crashes or fails.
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

// Mode is the way in which a file is opened.
type Mode int

// The ways to open a file. None of them truncates it.
const (
	ReadOnly      Mode = iota
	ReadWrite          // the file must exist
	Create             // like ReadWrite, but a missing file is created
	CreatePrivate      // like Create, but only the owner can read a new file
)

// FS is a file system. Errors match fs.ErrNotExist, fs.ErrExist and the
// syscall errors as those of package os do.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir creates one directory, whose parent must exist.
	Mkdir(path string) error
	// List returns a directory's entries sorted by name, following symbolic links.
	List(dir string) ([]Entry, error)
	Stat(path string) (Info, error)
	// Rename renames a file, and atomically replaces any file at to.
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

// Space is the usage of a disk, in bytes. It is zero for a file system that does not
// report its size, such as some network and FUSE file systems.
type Space struct {
	Used, Free int64
}

// maxSpace keeps sums of sizes from overflowing. Some file systems claim 8 EiB.
const maxSpace = 1 << 61

// spaceOf converts the block counts of statfs to a Space.
func spaceOf(total, free, available, blockBytes uint64) Space {
	if total == 0 || blockBytes == 0 {
		return Space{}
	}
	bytes := func(blocks uint64) int64 { return int64(min(blocks, maxSpace/blockBytes) * blockBytes) }
	return Space{Used: bytes(total - min(free, total)), Free: bytes(available)}
}

// Known reports whether the file system reported its size.
func (s Space) Known() bool { return s != Space{} }

// Percent returns the percentage of the disk that is in use, rounded up as df does. It
// is 0 if the size is unknown.
func (s Space) Percent() int {
	used := uint64(max(s.Used, 0))
	high, low := bits.Mul64(used, 100)
	percent, remainder := bits.Div64(high, low, max(used+uint64(max(s.Free, 0)), 1))
	return int(percent + min(remainder, 1))
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Truncate sets the length. Added bytes read as zeros and take no disk space.
	Truncate(size int64) error
	// Reserve allocates disk space for a range within the file's length, so that a
	// write there does not fail for lack of space.
	Reserve(off, n int64) error
	// Sync makes the bytes and the length durable, mapped writes included.
	Sync() error
	// NextData returns the first position at or after off that may hold
	// something other than zeros, or the file's length if none does.
	NextData(off int64) (int64, error)
	// NextHole returns the end of the data that NextData has found at off.
	NextHole(off int64) (int64, error)
	// Map maps the first size bytes. The mapping is writable if the file is. A file has
	// at most one mapping, which Close unmaps.
	Map(size int64) (Mapping, error)
	// TryLock locks the file's first byte until Close. It is the same lock that a JVM's
	// FileChannel.tryLock takes. TryLock returns false if another open file holds it.
	TryLock() (bool, error)
	// Locked reports whether another open file holds that lock.
	Locked() (bool, error)
}

// Mapping is a file's bytes in memory, coherent with ReadAt and WriteAt.
type Mapping interface {
	// Bytes may be read only inside Guard, and never written.
	Bytes() []byte
	// Write copies p into the mapping at off. It needs no Guard.
	Write(p []byte, off int64) error
	// Warm takes in advance the page faults that writing to a range would cause, if the
	// system supports that. It changes no byte, but the next sync writes the range.
	Warm(off, n int64)
	// Detach unmaps the pages of a range until their next use. It changes no byte, and
	// the next sync still writes whatever was written to them.
	Detach(off, n int64)
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
