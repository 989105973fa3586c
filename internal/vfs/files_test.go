package vfs

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
)

func TestEachDataFindsAllBehindZerosAndHoles(t *testing.T) {
	const size = 2 << 20
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		want, got := make([]byte, size), make([]byte, size)
		err := With(OS, filepath.Join(t.TempDir(), "file"), Create, func(file File) error {
			if err := file.Truncate(size); err != nil {
				return err
			} else if err := file.Reserve(0, 1+random.Int64N(size)); err != nil {
				return err
			}
			for range 1 + random.IntN(8) {
				at := random.IntN(size)
				part := bytes.Repeat([]byte{byte(random.IntN(2))}, min(1+random.IntN(1<<random.IntN(19)), size-at))
				copy(want[at:], part)
				if _, err := file.WriteAt(part, int64(at)); err != nil {
					return err
				}
			}
			return EachData(file, 0, size+random.Int64N(2)*size, func(chunk []byte, off int64) error {
				copy(got[off:], chunk)
				return nil
			})
		})
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("seed %d: the chunks are not the file's bytes: %v", seed, err)
		}
	}
}

func TestAFailedInstallLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "taken")
	if err := MkdirAll(OS, filepath.Join(path, "by a directory")); err != nil {
		t.Fatal(err)
	}
	for stage, failure := range map[string]error{"writing": syscall.ENOSPC, "renaming": nil} {
		err := Install(OS, path, func(File) error { return failure })
		if entries, _ := OS.List(dir); err == nil || len(entries) != 1 {
			t.Errorf("when %s fails, the error is %v and the directory holds %v", stage, err, entries)
		}
	}
}
