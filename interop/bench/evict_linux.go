package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// evict drops the files under dir from the page cache, although a process has them mapped.
func evict(pid int, dir string) error {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return err
	}
	syscall.Sync() // only clean pages can go
	if err := pageOut(pid, dir); err != nil {
		return fmt.Errorf("paging out the broker's files, which takes root: %w", err)
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var file *os.File
		if err == nil && !entry.IsDir() {
			if file, err = os.Open(path); err == nil {
				err = errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the broker has just replaced it
		}
		return err
	})
}

func pageOut(pid int, dir string) error {
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(process) }()
	for line := range strings.Lines(string(mappings)) {
		if !strings.Contains(line, dir+"/") {
			continue
		}
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err != nil {
			return err
		}
		span := [2]uintptr{from, to - from} // an iovec
		if _, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_PAGEOUT, 0, 0); errno != 0 {
			return errno
		}
	}
	return nil
}
