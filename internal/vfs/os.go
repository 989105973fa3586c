package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/silo/silo/internal/descriptors"
)

// OS is the real file system. If a call finds no free descriptor, it closes the caches'
// idle files and tries again. It fails only if that does not help.
var OS FS = osFS{}

type osFS struct{}

func (osFS) Open(path string, mode Mode) (File, error) {
	flags := [...]int{ReadOnly: os.O_RDONLY, ReadWrite: os.O_RDWR, Create: os.O_RDWR | os.O_CREATE, CreatePrivate: os.O_RDWR | os.O_CREATE}[mode]
	permissions := os.FileMode(0o666)
	if mode == CreatePrivate {
		permissions = 0o600
	}
	// O_NONBLOCK keeps a named pipe from blocking the open, and saves package os four
	// fcntl calls. It has no effect on a regular file.
	file, err := descriptors.Take(func() (*os.File, error) { return os.OpenFile(path, flags|unix.O_NONBLOCK, permissions) })
	if err != nil {
		return nil, err
	}
	return &osFile{File: file, writable: mode != ReadOnly}, nil
}

func (osFS) Mkdir(path string) error      { return os.Mkdir(path, 0o777) }
func (osFS) Rename(from, to string) error { return os.Rename(from, to) }
func (osFS) Remove(path string) error     { return os.Remove(path) }

func (f osFS) List(dir string) ([]Entry, error) {
	found, err := descriptors.Take(func() ([]os.DirEntry, error) { return os.ReadDir(dir) })
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(found))
	for i, entry := range found {
		entries[i] = Entry{Name: entry.Name(), IsDir: entry.IsDir()}
		if entry.Type()&fs.ModeSymlink != 0 {
			info, err := f.Stat(filepath.Join(dir, entry.Name()))
			entries[i].IsDir = err == nil && info.IsDir
		}
	}
	return entries, nil
}

func (osFS) Stat(path string) (Info, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), IsDir: info.IsDir()}, nil
}

func (osFS) SyncDir(dir string) error {
	file, err := descriptors.Take(func() (*os.File, error) { return os.Open(dir) })
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (osFS) Space(path string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Space{}, pathError("statfs", path, err)
	}
	return statSpace(&stat), nil
}

type osFile struct {
	*os.File
	writable bool
	mapping  atomic.Pointer[osMapping]
}

// control runs a system call on the descriptor, and repeats it if a signal interrupts it.
func (f *osFile) control(op string, call func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	if err := conn.Control(func(fd uintptr) {
		for callErr = call(int(fd)); errors.Is(callErr, unix.EINTR); {
			callErr = call(int(fd))
		}
	}); err != nil {
		return err
	}
	return pathError(op, f.Name(), callErr)
}

func (f *osFile) Size() (int64, error) { return f.Seek(0, io.SeekEnd) }

func (f *osFile) NextData(off int64) (int64, error) {
	next, err := f.Seek(off, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return f.Size()
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOTSUP):
		return off, nil // this file system does not report holes
	}
	return next, err
}

func (f *osFile) NextHole(off int64) (int64, error) {
	next, err := f.Seek(off, unix.SEEK_HOLE)
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP) {
		return f.Size()
	}
	return next, err
}

func (f *osFile) Map(size int64) (Mapping, error) {
	protection := unix.PROT_READ
	if f.writable {
		protection |= unix.PROT_WRITE
	}
	mapping := new(osMapping)
	if err := f.control("mmap", func(fd int) (err error) {
		mapping.data, err = unix.Mmap(fd, 0, int(size), protection, unix.MAP_SHARED)
		return err
	}); err != nil {
		return nil, err
	}
	f.mapping.Store(mapping)
	return mapping, nil
}

func (f *osFile) Close() error {
	var err error
	if mapping := f.mapping.Swap(nil); mapping != nil {
		err = pathError("munmap", f.Name(), unix.Munmap(mapping.data))
	}
	return errors.Join(err, f.File.Close())
}

// lockCall uses a lock that belongs to the open file, not to the process. A classic record lock
// would be lost when any descriptor of the file is closed, and flock(2) does not exclude a JVM.
func (f *osFile) lockCall(command int) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	err := f.control("lock", func(fd int) error { return unix.FcntlFlock(uintptr(fd), command, &lock) })
	return lock, err
}

func (f *osFile) TryLock() (bool, error) {
	_, err := f.lockCall(setLock)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

func (f *osFile) Locked() (bool, error) {
	lock, err := f.lockCall(getLock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}

type osMapping struct{ data []byte }

func (m *osMapping) Bytes() []byte { return m.data }

func (m *osMapping) Write(p []byte, off int64) (err error) {
	defer endGuard(debug.SetPanicOnFault(true), &err)
	copy(m.data[off:], p)
	return nil
}
