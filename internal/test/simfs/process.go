package simfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/silo/silo/internal/vfs"
)

// Op is a kind of call.
type Op string

// The calls that can fail.
const (
	OpRead     Op = "read" // also any other call that changes nothing
	OpOpen     Op = "open" // also the listing of a directory
	OpCreate   Op = "create"
	OpWrite    Op = "write"
	OpMapWrite Op = "mapped write"
	OpResize   Op = "resize"
	OpRename   Op = "rename"
	OpRemove   Op = "remove"
	OpSync     Op = "sync"
	OpSyncDir  Op = "sync directory"
)

// Changes reports whether such a call can change the disk.
func (op Op) Changes() bool { return op != OpRead && op != OpOpen }

// Call is a call that is about to be made.
type Call struct {
	Op     Op
	Path   string
	Offset int64
	Data   []byte // of a write
}

// A Hook runs before each call, on the caller's goroutine, and may block. If it
// returns an error, the call fails with that error. A failed write has written a
// random part of its data. A failed sync has made a random part of the changes
// durable. Reads still return the rest, but no later sync writes it.
type Hook func(Call) error

var (
	// ErrKilled is what each call of a dead process fails with.
	ErrKilled = errors.New("the process is dead")
	// ErrSkip, from a hook, makes the call succeed without doing anything.
	ErrSkip = errors.New("skip the call")
)

// Process is one program's view of a disk. Its paths start with a slash.
type Process struct {
	disk *Disk
	hook Hook
	dead atomic.Bool
	open atomic.Int64
}

// Start returns a new process. hook may be nil.
func (d *Disk) Start(hook Hook) *Process { return &Process{disk: d, hook: hook} }

// Kill makes every later call fail and change nothing, and releases the process's locks.
func (p *Process) Kill() { p.dead.Store(true) }

// OpenFiles returns how many files the process has not closed.
func (p *Process) OpenFiles() int64 { return p.open.Load() }

// do makes a call under the disk's lock. It calls whole, unless the hook fails the call.
// In that case it calls partly, if that is not nil.
func (p *Process) do(call Call, whole func() error, partly func()) (err error) {
	if p.hook != nil && !p.dead.Load() {
		err = p.hook(call)
	}
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	switch {
	case p.dead.Load():
		err = ErrKilled
	case err == nil:
		err = whole()
	case errors.Is(err, ErrSkip):
		return nil
	case partly != nil:
		partly()
	}
	if errors.Is(err, ErrKilled) {
		p.Kill()
	}
	if err != nil {
		return &fs.PathError{Op: string(call.Op), Path: call.Path, Err: err}
	}
	return nil
}

func (p *Process) find(path string) (*node, error) {
	n := p.disk.root
	for name := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '/' }) {
		if n.names == nil {
			return nil, syscall.ENOTDIR
		} else if n = n.child(name); n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

// in makes a call on a directory.
func (p *Process) in(call Call, path string, use func(dir *node) error) error {
	return p.do(call, func() error {
		dir, err := p.find(path)
		if err != nil {
			return err
		} else if dir.names == nil {
			return syscall.ENOTDIR
		}
		return use(dir)
	}, nil)
}

// Open implements vfs.FS.
func (p *Process) Open(path string, mode vfs.Mode) (vfs.File, error) {
	call, f := Call{Op: OpOpen, Path: path}, &file{process: p, path: path, writable: mode != vfs.ReadOnly}
	if mode == vfs.CreatePrivate { // there are no permissions here
		mode = vfs.Create
	}
	if mode == vfs.Create {
		call.Op = OpCreate
	}
	if err := p.in(call, filepath.Dir(path), func(dir *node) error {
		f.node = dir.child(filepath.Base(path))
		switch {
		case f.node == nil && mode == vfs.Create:
			f.node = newFile()
			dir.bind(filepath.Base(path), f.node)
		case f.node == nil:
			return syscall.ENOENT
		case f.node.names != nil:
			return syscall.EISDIR
		}
		return nil
	}); err != nil {
		return nil, err
	}
	p.open.Add(1)
	return f, nil
}

// Mkdir implements vfs.FS.
func (p *Process) Mkdir(path string) error {
	return p.in(Call{Op: OpCreate, Path: path}, filepath.Dir(path), func(dir *node) error {
		if path == "/" || dir.child(filepath.Base(path)) != nil {
			return syscall.EEXIST
		}
		dir.bind(filepath.Base(path), newDir())
		return nil
	})
}

// List implements vfs.FS.
func (p *Process) List(path string) (entries []vfs.Entry, err error) {
	err = p.in(Call{Op: OpOpen, Path: path}, path, func(dir *node) error {
		for _, name := range dir.children() {
			entries = append(entries, vfs.Entry{Name: name, IsDir: dir.child(name).names != nil})
		}
		return nil
	})
	return entries, err
}

// Stat implements vfs.FS.
func (p *Process) Stat(path string) (info vfs.Info, err error) {
	err = p.do(Call{Op: OpRead, Path: path}, func() error {
		n, err := p.find(path)
		if err != nil {
			return err
		}
		info.IsDir = n.names != nil
		if !info.IsDir {
			info.Size = n.length.current()
		}
		return nil
	}, nil)
	return info, err
}

// Rename implements vfs.FS. A power cut can leave both names, or neither.
func (p *Process) Rename(from, to string) error {
	return p.in(Call{Op: OpRename, Path: to}, filepath.Dir(to), func(target *node) error {
		moved, err := p.find(from)
		if err != nil {
			return err
		}
		source, _ := p.find(filepath.Dir(from)) // it exists, since from was found in it
		source.bind(filepath.Base(from), nil)
		target.bind(filepath.Base(to), moved)
		return nil
	})
}

// Remove implements vfs.FS.
func (p *Process) Remove(path string) error {
	return p.in(Call{Op: OpRemove, Path: path}, filepath.Dir(path), func(dir *node) error {
		if n := dir.child(filepath.Base(path)); n == nil {
			return syscall.ENOENT
		} else if len(n.children()) > 0 {
			return syscall.ENOTEMPTY
		}
		dir.bind(filepath.Base(path), nil)
		return nil
	})
}

// SyncDir implements vfs.FS.
func (p *Process) SyncDir(path string) error {
	return p.in(Call{Op: OpSyncDir, Path: path}, path, func(dir *node) error {
		dir.sync()
		return nil
	})
}

// Space implements vfs.FS. Writes succeed even if it reports a full disk: only a hook
// makes them fail.
func (p *Process) Space(path string) (space vfs.Space, err error) {
	err = p.do(Call{Op: OpRead, Path: path}, func() error {
		space.Used = p.disk.root.size(map[*node]bool{})
		space.Free = max(p.disk.capacity-space.Used, 0)
		return nil
	}, nil)
	return space, err
}
