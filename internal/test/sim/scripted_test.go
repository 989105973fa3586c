package sim

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simfs"
	"github.com/silo/silo/internal/vfs"
)

// A scripted story is a fixed sequence of calls from one goroutine, in simulated time,
// so that no timer fires during it. It ends with a power cut, whose seed decides only
// what the disk keeps. This file runs them, and has those with checks of their own.

// A script is the disk of one story, and the calls that a mutant leaves out.
type script struct {
	seed    uint64
	disk    *simfs.Disk
	omit    func(simfs.Call) bool
	logDirs []string

	acknowledged  silo.QueueOffset // how many calls of put have succeeded
	logEnd        int64            // after the last of them
	timers        []silo.Receipt   // that wait
	noDescriptors atomic.Bool      // the log's directories can't be synced
}

var scriptQueue = silo.Queue{Topic: "orders"}

// start returns a process that dies at the first call for which dies is true. dies may be nil.
func (s *script) start(dies func(simfs.Call) bool) *simfs.Process {
	return s.disk.Start(func(call simfs.Call) error {
		if dies != nil && dies(call) {
			return simfs.ErrKilled
		} else if s.noDescriptors.Load() && call.Op == simfs.OpSyncDir && classOf(call.Path) == checkpoint.LogDir {
			return syscall.EMFILE
		} else if s.omit(call) {
			return simfs.ErrSkip
		}
		return nil
	})
}

func (s *script) options() *silo.Options {
	return &silo.Options{SegmentBytes: 4096, QueueFileBytes: 160, IndexSlots: 150, IndexEntries: 100, LogDirs: s.logDirs}
}

// life opens the store in a new process, calls work, and kills the process.
func (s *script) life(ctx context.Context, dies func(simfs.Call) bool, work func(context.Context, *silo.Store) error) error {
	process := s.start(dies)
	store, err := silo.Open(hooks.WithFS(ctx, process), dir, s.options())
	if err != nil {
		return err
	}
	err = work(ctx, store)
	process.Kill()
	_ = store.Close() // only to end its goroutines
	return err
}

// putLarge puts a message that takes most of a segment.
func putLarge(ctx context.Context, store *silo.Store) error {
	_, err := store.Put(ctx, silo.Message{Queue: scriptQueue, Body: make([]byte, 3000)})
	return err
}

// dieDeleting has a process put a message, commit it and delete its topic, and die
// at the first call of the deletion for which dies is true.
func (s *script) dieDeleting(ctx context.Context, dies func(simfs.Call) bool) error {
	var deleting atomic.Bool
	return s.life(ctx, func(call simfs.Call) bool { return deleting.Load() && dies(call) }, func(ctx context.Context, store *silo.Store) error {
		if err := errors.Join(putLarge(ctx, store), store.Commit(ctx, group, scriptQueue, 1), store.Flush(ctx)); err != nil {
			return err
		}
		deleting.Store(true)
		if store.DeleteTopic(ctx, scriptQueue.Topic) == nil {
			return errors.New("the deletion was not cut short")
		}
		return nil
	})
}

// A process dies deleting a topic, just after it has renamed a consumerOffset.json
// without that topic into place. The next one fills the topic again. If the old
// file comes back, the group skips the new messages.
func (s *script) staleOffsets(ctx context.Context) error {
	if err := s.dieDeleting(ctx, syncsConfigDir); err != nil {
		return err
	}
	if err := s.life(ctx, nil, putLarge); err != nil {
		return err
	}
	s.disk.CutPower()
	return s.life(ctx, nil, func(ctx context.Context, store *silo.Store) error {
		next, _, err := store.Committed(ctx, group, scriptQueue)
		if err == nil && next != 0 {
			return fmt.Errorf("%w: it is at offset %d", errStaleOffsets, next)
		}
		return err
	})
}

// A process dies deleting a topic, when it has removed the queue and not synced
// that. Recovery finishes the deletion, and the queue must not come back.
func (s *script) removedQueue(ctx context.Context) error {
	if err := s.life(ctx, nil, func(ctx context.Context, store *silo.Store) error {
		return errors.Join(putLarge(ctx, store), store.Close())
	}); err != nil {
		return err
	}
	var removed atomic.Bool
	if err := s.dieDeleting(ctx, func(call simfs.Call) bool {
		return removed.Load() || removed.Swap(call.Op == simfs.OpRemove && strings.HasSuffix(call.Path, scriptQueue.Topic))
	}); err != nil {
		return err
	}
	if _, err := silo.Recover(hooks.WithFS(ctx, s.start(nil)), dir, s.options()); err != nil {
		return err
	}
	s.disk.CutPower()
	queues, err := vfs.List(s.start(nil), filepath.Join(dir, checkpoint.QueueDir))
	if len(queues) > 0 {
		return errors.New("the directory of a deleted topic has come back")
	}
	return err
}

// A store gets a second log directory, and the segments there must survive.
func (s *script) addedLogDir(ctx context.Context) error {
	s.logDirs = []string{"/a/commitlog"}
	if err := s.life(ctx, nil, putLarge); err != nil {
		return err
	}
	s.logDirs = append(s.logDirs, "/b/commitlog")
	if err := s.life(ctx, nil, putLarge); err != nil {
		return err
	}
	s.disk.CutPower()
	return s.life(ctx, nil, func(ctx context.Context, store *silo.Store) error {
		_, err := store.Lookup(ctx, silo.LogOffset(s.options().SegmentBytes))
		return err
	})
}

// The first process dies just after it has signed the lock. The signature tells
// the next one to trust silo/state, so that must be there.
func (s *script) signedLock(ctx context.Context) error {
	createsAbort := func(call simfs.Call) bool {
		return call.Op == simfs.OpCreate && filepath.Base(call.Path) == checkpoint.AbortFile
	}
	if err := s.life(ctx, createsAbort, putLarge); !errors.Is(err, simfs.ErrKilled) {
		return errors.Join(errors.New("the opening was not cut short"), err)
	}
	s.disk.CutPower()
	home := checkpoint.Dir{FS: s.start(nil), Path: dir}
	holder, holderErr := home.Holder()
	state, stateErr := home.ReadState()
	if holder.Silo && state == nil {
		return errors.New("the lock is signed, and the state is missing")
	}
	return errors.Join(holderErr, stateErr)
}

var (
	errStaleOffsets = errors.New("the group has the consumer offset of a deleted topic")
	errNoBackup     = errors.New("the backup can't be used")
)

func syncsConfigDir(call simfs.Call) bool {
	return call.Op == simfs.OpSyncDir && classOf(call.Path) == checkpoint.ConfigDir
}

// After two saves and a power cut, the file itself is lost, and its backup must be whole.
func (s *script) tornBackup(context.Context) error {
	process, path := s.start(nil), filepath.Join(dir, checkpoint.ConfigDir, "topics.json")
	for range 2 {
		if err := new(jsonfile.Saver).Save(process, path, []byte("{}")); err != nil {
			return err
		}
	}
	process.Kill()
	s.disk.CutPower()
	process = s.start(nil)
	if err := process.Remove(path); err != nil {
		return err
	}
	if _, source, err := jsonfile.Load(process, path); source != jsonfile.Backup {
		return errors.Join(errNoBackup, err)
	}
	return nil
}

var scriptedStories = []func(*script, context.Context) error{
	(*script).staleOffsets, (*script).removedQueue, (*script).addedLogDir, (*script).signedLock, (*script).tornBackup,
	(*script).cleanClose, (*script).separateLogDir, (*script).killedAfterPut, (*script).expiry,
	(*script).recordedSegment, (*script).unusedSegment, (*script).unsyncedSlots,
	(*script).tornTail, (*script).unsyncedZeros, (*script).emptySegment, (*script).shortSegment, (*script).takeover, (*script).repair,
	(*script).handBack, (*script).handBackThenDie, (*script).mixedTimerLog, (*script).resizedTimerLog, (*script).timerCheckAhead, (*script).wholeSnapshot,
}

// huntScripted is hunt for scripted stories.
func huntScripted(t *testing.T, omit func(simfs.Call) bool, stories ...func(*script, context.Context) error) (seed uint64, err error) {
	for seed = 1; seed <= 40; seed++ {
		for _, story := range stories {
			synctest.Test(t, func(t *testing.T) {
				err = story(&script{seed: seed, disk: simfs.New(seed), omit: omit}, t.Context())
			})
			if err != nil {
				return seed, fmt.Errorf("%s: %w", path.Ext(runtime.FuncForPC(reflect.ValueOf(story).Pointer()).Name())[1:], err)
			}
		}
	}
	return 0, nil
}

func TestRecoveryMustSyncTheConfigDirectory(t *testing.T) {
	if _, err := huntScripted(t, func(call simfs.Call) bool {
		return syncsConfigDir(call) && strings.HasPrefix(siteOf(call).caller, "recovery.")
	}, (*script).staleOffsets); !errors.Is(err, errStaleOffsets) {
		t.Fatalf("without the sync, the story ends with the error %v", err)
	}
}

func TestASaveMustSyncItsBackup(t *testing.T) {
	if _, err := huntScripted(t, func(call simfs.Call) bool {
		return call.Op == simfs.OpSync && strings.Contains(call.Path, ".bak")
	}, (*script).tornBackup); !errors.Is(err, errNoBackup) {
		t.Fatalf("without the sync, the story ends with the error %v", err)
	}
}
