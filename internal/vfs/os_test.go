package vfs

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestWarmLeavesAShortenedFileAsItIs(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("x"), 5000)
	if err := os.WriteFile(path, want, 0o666); err != nil {
		t.Fatal(err)
	}
	file, mapping, err := OpenMapped(OS, path, ReadWrite, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	mapping.Warm(100, 1<<20-100)
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the file has %d bytes, %v; want the same %d", len(got), err, len(want))
	}
}
