package main

import (
	"context"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/silo/silo/interop/rocketmq"
)

const blockBytes = 1 << 20

// A bareStore is the ceiling: it moves as many bytes as Silo's log takes, and does nothing else.
type bareStore struct {
	path    string
	sync    bool
	written int64 // messages
}

func openBare(dir string, sync bool) (*entrant, error) {
	settings := "writes of 1 MiB, synced meanwhile and at the end; reads from a mapping"
	if sync {
		settings = "one synced write for a record of every writer, over blocks that are on the disk"
	}
	s := &bareStore{path: filepath.Join(dir, "log"), sync: sync}
	return &entrant{store: s, peer: barePeer, settings: settings}, os.MkdirAll(dir, 0o755)
}

func (s *bareStore) put(_ context.Context, load rocketmq.Load) (elapsed time.Duration, err error) {
	record := load.BodyBytes + recordOverhead
	if s.sync {
		elapsed, err = writeSynced(s.path, load.Messages*record, load.Writers*record)
	} else {
		elapsed, err = writeSustained(s.path, load.Messages*record)
	}
	s.written += int64(load.Messages)
	return elapsed, errors.Join(err, os.Remove(s.path))
}

func (s *bareStore) consume(_ context.Context, load rocketmq.Load, passes int, use rocketmq.BodyUse) (time.Duration, error) {
	recordBytes := load.BodyBytes + recordOverhead
	size := load.Messages * recordBytes
	file, err := os.OpenFile(s.path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil && info.Size() < int64(size) {
		err = writeBlocks(file, size, blockBytes)
	}
	if err != nil {
		return 0, err
	}
	view, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	pass := func() { crc32.ChecksumIEEE(view) }
	if use == rocketmq.CopyBody {
		buffer := make([]byte, load.BodyBytes)
		pass = func() {
			for record := range slices.Chunk(view, recordBytes) {
				copy(buffer, record)
			}
		}
	}
	pass() // the stores have their pages mapped too
	start := time.Now()
	for range passes {
		pass()
	}
	return time.Since(start), unix.Munmap(view)
}

func (s *bareStore) readable(context.Context) (int64, error) { return s.written, nil }

func (s *bareStore) flush(context.Context) error { return nil }

func (s *bareStore) close() error { return nil }

func writeBlocks(file *os.File, total, each int) error {
	block := randomBytes(each)
	for at := 0; at < total; at += each {
		if _, err := file.WriteAt(block[:min(each, total-at)], int64(at)); err != nil {
			return err
		}
	}
	return nil
}

// writeSustained syncs while it writes, so that the disk is never idle.
func writeSustained(path string, total int) (time.Duration, error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	var done atomic.Bool
	var syncer errgroup.Group
	start := time.Now()
	syncer.Go(func() error {
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			if err := file.Sync(); err != nil {
				return err
			}
		}
		return nil
	})
	err = writeBlocks(file, total, blockBytes)
	done.Store(true)
	err = errors.Join(err, file.Sync(), syncer.Wait())
	return time.Since(start), errors.Join(err, file.Close())
}

// writeSynced writes the file once beforehand, so that no timed sync has to
// record a new block or a new length.
func writeSynced(path string, total, group int) (time.Duration, error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(writeBlocks(file, total, os.Getpagesize()), file.Sync(), file.Close()); err != nil {
		return 0, err
	}
	if file, err = os.OpenFile(path, os.O_WRONLY|syscall.O_DSYNC, 0); err != nil {
		return 0, err
	}
	start := time.Now()
	err = writeBlocks(file, total, group)
	return time.Since(start), errors.Join(err, file.Close())
}

// readAndCRC goes through the first bytes of a store's log on all cores.
func readAndCRC(dir string, total int64) (time.Duration, error) {
	const pieceBytes = 32 * blockBytes
	segments, err := os.ReadDir(filepath.Join(dir, "commitlog"))
	if err != nil {
		return 0, err
	}
	var readers errgroup.Group
	var sum atomic.Uint32
	start := time.Now()
	for _, segment := range segments {
		err = errors.Join(err, mapSegment(filepath.Join(dir, "commitlog", segment.Name()), func(view []byte) error {
			view = view[:min(int64(len(view)), total)]
			total -= int64(len(view))
			for piece := range slices.Chunk(view, pieceBytes) {
				readers.Go(func() error {
					sum.Add(crc32.ChecksumIEEE(piece))
					return nil
				})
			}
			return readers.Wait()
		}))
	}
	return time.Since(start), err
}

func mapSegment(path string, use func([]byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	view, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(use(view), unix.Munmap(view))
}
