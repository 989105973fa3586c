package filecache

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/vfs"
)

func TestClosesOnlyIdleFiles(t *testing.T) {
	dir, cache := t.TempDir(), New[string](2)
	var files []vfs.File
	var open Opener[string] = func(name string) (vfs.File, vfs.Mapping, error) {
		file, err := vfs.OS.Open(filepath.Join(dir, name), vfs.Create)
		files = append(files, file)
		return file, nil, err
	}
	acquire := func(name string) *Handle[string] {
		handle, err := cache.Acquire(name, open)
		if err != nil {
			t.Fatal(err)
		}
		return handle
	}
	// want has a mark for each file ever opened: o if it still is, x if not.
	expect := func(want string) {
		t.Helper()
		got := ""
		for _, file := range files {
			if _, err := file.Size(); err == nil {
				got += "o"
			} else {
				got += "x"
			}
		}
		if got != want {
			t.Fatalf("the files are %s, want %s", got, want)
		}
	}

	busy := acquire("a")
	for _, name := range []string{"b", "c", "b", "d"} {
		acquire(name).Release()
	}
	expect("ooxo")
	busy.Release()
	expect("xoxo")
	cache.Forget("b")
	busy = acquire("b")
	expect("xxxoo")
	if err := cache.Close(); err != nil {
		t.Fatal(err)
	}
	expect("xxxxo")
	busy.Release()
	if _, err := cache.Acquire("a", open); !errors.Is(err, fault.ErrClosed) {
		t.Fatalf("Acquire after Close gives %v", err)
	}
	expect("xxxxx")
}
