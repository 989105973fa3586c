package consumequeue

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/silo/silo/internal/descriptors"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/filecache"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/vfs"
)

type fileKey struct {
	queue record.Queue
	start int64 // in bytes
}

// Files reads and writes the entries in the queues' files by queue offset. It is safe
// for concurrent use.
type Files struct {
	FS       vfs.FS
	Dir      string
	FileSize int64

	mode  vfs.Mode
	cache *filecache.Cache[fileKey]
	// readers is a semaphore with one slot for each file that the cache may hold, so
	// that many concurrent readers wait instead of each opening a file.
	readers chan struct{}
	// parallelSyncs is how many syncs run at once. They share the file system's journal commits.
	parallelSyncs int
	// removal keeps a reader from putting a removed file back into the cache. If the
	// topic were created again, its entries would be written to that file.
	removal sync.RWMutex

	cursorFailed atomic.Bool

	mu            sync.Mutex
	unsyncedFiles map[string]struct{}
	unsyncedDirs  map[string]struct{}
}

// NewFiles returns the queue files under dir. mode is ReadOnly or ReadWrite.
func NewFiles(fsys vfs.FS, dir string, fileSize int64, mode vfs.Mode) *Files {
	shares := descriptors.Shares()
	return &Files{
		FS: fsys, Dir: dir, FileSize: fileSize, mode: mode,
		cache:         filecache.New[fileKey](shares.QueueFiles),
		readers:       make(chan struct{}, shares.QueueFiles),
		parallelSyncs: shares.Syncs,
		unsyncedFiles: make(map[string]struct{}),
		unsyncedDirs:  make(map[string]struct{}),
	}
}

// Close closes the files without syncing them.
func (f *Files) Close() error { return f.cache.Close() }

// QueueDir returns the directory of a queue under dir.
func QueueDir(dir string, q record.Queue) string {
	return filepath.Join(dir, q.Topic, strconv.Itoa(q.ID))
}

func (f *Files) locate(q record.Queue, offset int64) (key fileKey, position int64) {
	position = offset * EntrySize % f.FileSize
	return fileKey{queue: q, start: offset*EntrySize - position}, position
}

func (f *Files) path(key fileKey) string {
	return filepath.Join(QueueDir(f.Dir, key.queue), segment.Name(key.start))
}

// Place returns the path of the file that holds an entry, and the entry's position in it.
func (f *Files) Place(q record.Queue, offset int64) (path string, position int64) {
	key, position := f.locate(q, offset)
	return f.path(key), position
}

// FileStart returns the first offset of the file that holds offset.
func (f *Files) FileStart(offset int64) int64 { return offset - offset%(f.FileSize/EntrySize) }

func (f *Files) open(key fileKey) (vfs.File, vfs.Mapping, error) {
	file, err := f.FS.Open(f.path(key), f.mode)
	return file, nil, err
}

// Read reads entries from offset into buffer and returns them. It stops at the end of
// the file that holds offset. Entries that a missing or short file lacks read as zeros.
func (f *Files) Read(q record.Queue, offset int64, buffer Entries) (Entries, error) {
	key, position := f.locate(q, offset)
	buffer = buffer[:min(int64(len(buffer)), f.FileSize-position)]
	f.readers <- struct{}{}
	defer func() { <-f.readers }()
	f.removal.RLock()
	handle, err := f.cache.Acquire(key, f.open)
	f.removal.RUnlock()
	if vfs.Missing(err) {
		clear(buffer)
		return buffer, nil
	} else if err != nil {
		return nil, err
	}
	defer handle.Release()
	return buffer, vfs.ReadPadded(handle, buffer, position)
}

func (f *Files) create(key fileKey) (vfs.File, vfs.Mapping, error) {
	path := f.path(key)
	file, err := f.FS.Open(path, vfs.Create)
	if vfs.Missing(err) {
		if err = vfs.MkdirAll(f.FS, filepath.Dir(path)); err == nil {
			file, err = f.FS.Open(path, vfs.Create)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	size, err := file.Size()
	if err == nil && size != f.FileSize {
		f.namesChanged(key.queue)
		err = file.Truncate(f.FileSize)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, nil, nil
}

// Write writes entries at offset, and creates directories and files as needed.
func (f *Files) Write(q record.Queue, offset int64, entries Entries) error {
	for len(entries) > 0 {
		key, position := f.locate(q, offset)
		part := entries[:min(int64(len(entries)), f.FileSize-position)]
		handle, err := f.cache.Acquire(key, f.create)
		if err != nil {
			return err
		}
		if err = f.checkLength(key, handle); err == nil {
			_, err = handle.WriteAt(part, position)
		}
		handle.Release()
		if err != nil {
			return err
		}
		// The file may have been created by a process that crashed before it synced the file's
		// name. In that case the first entry is written again, so sync the name then.
		if position == 0 {
			f.namesChanged(q)
		}
		f.bytesChanged(f.path(key))
		entries, offset = entries[len(part):], offset+int64(part.Len())
	}
	return nil
}

// checkLength returns an error if an open file is too short. A write would extend the
// file with a hole, and hide the damage.
func (f *Files) checkLength(key fileKey, file vfs.File) error {
	length, err := file.Size()
	if err == nil && length < f.FileSize {
		return &fault.Corruption{File: f.path(key), Offset: length, Reason: "the file has been shortened", Cure: fault.CureRepair}
	}
	return err
}

func (f *Files) bytesChanged(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsyncedFiles[path] = struct{}{}
}

func (f *Files) namesChanged(q record.Queue) {
	f.mu.Lock()
	defer f.mu.Unlock()
	dir := QueueDir(f.Dir, q)
	for _, dir := range []string{dir, filepath.Dir(dir), f.Dir} {
		f.unsyncedDirs[dir] = struct{}{}
	}
}

// Adopt makes the next Sync include files that another program wrote.
func (f *Files) Adopt(q record.Queue, files []segment.Info) {
	for _, file := range files {
		f.bytesChanged(file.Path)
	}
	f.namesChanged(q)
}

// Remove deletes one of a queue's files. The next Sync makes the removal durable.
func (f *Files) Remove(q record.Queue, file segment.Info) error {
	err := vfs.Remove(f.FS, file.Path)
	f.removal.Lock()
	f.cache.Forget(fileKey{queue: q, start: file.Start})
	f.removal.Unlock()
	f.namesChanged(q)
	return err
}

// Sync makes all earlier changes durable. If it fails for lack of descriptors, it is
// safe to call again.
func (f *Files) Sync() error {
	err := f.sync(f.parallelSyncs)
	if fault.NoDescriptor(err) {
		err = f.sync(1) // there may be enough descriptors for one sync at a time
	}
	return err
}

// sync opens a new descriptor for each file. That misses no write error: the kernel
// reports an error that nobody has seen yet to the next caller that syncs the file.
func (f *Files) sync(parallel int) error {
	f.mu.Lock()
	files, dirs := slices.Sorted(maps.Keys(f.unsyncedFiles)), slices.Sorted(maps.Keys(f.unsyncedDirs))
	clear(f.unsyncedFiles)
	clear(f.unsyncedDirs)
	f.mu.Unlock()

	var group errgroup.Group
	group.SetLimit(parallel)
	var postponed atomic.Pointer[error] // kept out of group, where it could hide a failed sync
	start := func(path string, unsynced map[string]struct{}, sync func() error) {
		group.Go(func() error {
			switch err := sync(); {
			case fault.NoDescriptor(err):
				f.mu.Lock()
				defer f.mu.Unlock()
				unsynced[path] = struct{}{}
				postponed.Store(&err)
			case !vfs.Missing(err): // a missing file has been removed since it was changed
				return fault.SyncFailed(err)
			}
			return nil
		})
	}
	for _, path := range files {
		start(path, f.unsyncedFiles, func() error { return vfs.With(f.FS, path, vfs.ReadWrite, vfs.File.Sync) })
	}
	for _, dir := range dirs {
		start(dir, f.unsyncedDirs, func() error { return f.FS.SyncDir(dir) })
	}
	if err := group.Wait(); err != nil || postponed.Load() == nil {
		return err
	}
	return *postponed.Load()
}

// ListQueues returns the queues that have a directory under dir, in order, and
// the paths of all other entries.
func ListQueues(fsys vfs.FS, dir string) (queues []record.Queue, strays []string, err error) {
	topics, err := vfs.List(fsys, dir)
	if err != nil {
		return nil, nil, err
	}
	for _, topic := range topics {
		if !topic.IsDir || !record.StorableTopic(topic.Name) {
			strays = append(strays, filepath.Join(dir, topic.Name))
			continue
		}
		own, others, err := listTopic(fsys, dir, topic.Name)
		if err != nil {
			return nil, nil, err
		}
		queues, strays = append(queues, own...), append(strays, others...)
	}
	slices.SortFunc(queues, record.Queue.Compare)
	return queues, strays, nil
}

func listTopic(fsys vfs.FS, dir, topic string) (queues []record.Queue, strays []string, err error) {
	entries, err := vfs.List(fsys, filepath.Join(dir, topic))
	for _, entry := range entries {
		if id, err := strconv.ParseUint(entry.Name, 10, 31); err == nil && entry.IsDir && strconv.Itoa(int(id)) == entry.Name {
			queues = append(queues, record.Queue{Topic: topic, ID: int(id)})
		} else {
			strays = append(strays, filepath.Join(dir, topic, entry.Name))
		}
	}
	return queues, strays, err
}
