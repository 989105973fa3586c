package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/seam"
	"github.com/silo/silo/internal/vfs/simfs"
)

// A life is one process, from its start until it has closed the store or died.
type life struct {
	*world
	mode    silo.FlushMode
	process *simfs.Process
	cancel  context.CancelFunc

	// The process dies at its crashAt-th call that changes something. Its
	// faultAt-th call of any kind fails, and faultCalls in all from there.
	crashAt, faultAt, faultCalls int
	fault                        syscall.Errno

	changes, calls int
	struck         bool // so errors are to be expected
	died, faulted  bool
}

func (w *world) newLife() *life {
	l := &life{world: w, mode: silo.FlushMode(w.rand.IntN(len(acknowledged)))}
	l.crashAt = 1 + w.rand.IntN([]int{30, 100, 300}[w.rand.IntN(3)])
	if w.rand.IntN(4) == 0 {
		l.faultAt, l.crashAt = 1+w.rand.IntN([]int{150, 500}[w.rand.IntN(2)]), 2*l.crashAt
		l.faultCalls = []int{1, 1, 20, 1 << 30}[w.rand.IntN(4)]
		l.fault = []syscall.Errno{syscall.EIO, syscall.EIO, syscall.ENOSPC, syscall.ENOSPC, syscall.EROFS, syscall.EMFILE}[w.rand.IntN(6)]
	}
	return l
}

// classOf says which kind of file or directory a path is.
func classOf(path string) string {
	for _, class := range []string{checkpoint.LogDir, checkpoint.QueueDir, checkpoint.IndexDir, checkpoint.QuarantineDir, checkpoint.StateFile, checkpoint.ConfigDir} {
		if strings.Contains(path, "/"+class) {
			return class
		}
	}
	return "other"
}

func (l *life) hook(call simfs.Call) error {
	l.scheduler.wait(classOf(call.Path), call.Path+" "+string(call.Op), call.Offset)
	err := l.decide(call)
	l.tracef("%s %s at %d, %d bytes: %v", call.Op, call.Path, call.Offset, len(call.Data), err)
	return err
}

func (l *life) decide(call simfs.Call) error {
	if l.calls++; call.Op.Changes() {
		l.changes++
	}
	switch {
	case l.changes >= l.crashAt:
		l.die()
		return simfs.ErrKilled
	case l.faultAt > 0 && l.calls >= l.faultAt && l.faultCalls > 0 && canFail(call.Op, l.fault):
		l.faultCalls--
		l.struck, l.faulted = true, true
		l.syncFailed = l.syncFailed || call.Op == simfs.OpSync
		return l.fault
	case l.omit != nil && l.omit(call):
		return simfs.ErrSkip
	}
	return nil
}

func canFail(op simfs.Op, errno syscall.Errno) bool {
	switch errno {
	case syscall.ENOSPC:
		return op.Changes() && op != simfs.OpRemove
	case syscall.EROFS:
		return op.Changes()
	case syscall.EMFILE:
		return op == simfs.OpOpen || op == simfs.OpCreate || op == simfs.OpSyncDir
	default:
		return true
	}
}

func (l *life) die() {
	l.struck, l.died = true, true
	l.cancel()
}

// live repairs the store if it needs that, and else opens and uses it.
func (l *life) live() {
	l.process = l.disk.Start(l.hook)
	ctx, cancel := context.WithCancel(seam.WithFS(context.Background(), l.process))
	defer cancel()
	l.cancel = cancel
	options := l.options()
	options.Flush = l.mode
	l.tracef("a life in flush mode %d; damaged: %v", l.mode, l.damaged)

	var err error
	switch {
	case l.damaged:
		_, err = silo.Repair(ctx, dir, options)
		l.damaged = err != nil
	case l.rand.IntN(12) == 0:
		if _, err = silo.Recover(ctx, dir, options); errors.Is(err, silo.ErrNoStore) {
			err = nil
		}
	default:
		err = l.use(ctx, options)
	}
	if l.tracef("it ends with: %v", err); err != nil && !l.struck {
		l.fail(fmt.Errorf("on a sound disk: %w", err))
	}
	if n := l.process.OpenFiles(); n != 0 {
		l.fail(fmt.Errorf("%d files are left open", n))
	}
	l.process.Kill()
}

func (l *life) use(ctx context.Context, options *silo.Options) error {
	store, err := silo.Open(ctx, dir, options)
	if err != nil {
		return err
	}
	l.tracef("recovery: %+v", store.Recovery())
	// A second process reads, so that this one gets no further meanwhile.
	records, end, err := readLog(seam.WithFS(context.Background(), l.disk.Start(nil)), store, options)
	if err == nil {
		err = l.adopt(records, end, max(acknowledged[l.mode], survivesKill))
	}
	if err != nil {
		l.fail(err)
	} else {
		l.work(ctx, store)
	}
	if l.rand.IntN(2) == 0 {
		l.process.Kill()
		l.die()
	}
	before := l.placed()
	if err = store.Close(); err == nil {
		promise(before, survivesPower)
	}
	return err
}
