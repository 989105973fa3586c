package main

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestVersionIsTheLinkersIfItGivesOne(t *testing.T) {
	defer func(saved string) { release = saved }(release)
	for given, want := range map[string]string{"v1.2.3": "silo version v1.2.3\n", "": "silo version (devel)\n"} {
		release = given
		var out strings.Builder
		root := new(app).rootCommand()
		root.SetOut(&out)
		root.SetArgs([]string{"--version"})
		if err := root.Execute(); err != nil || out.String() != want {
			t.Errorf("got %q, %v; want %q", &out, err, want)
		}
	}
}

func TestEveryCommandRefusesANewerStateAndChangesNothing(t *testing.T) {
	run := newStore(t)
	first := run("put", "--topic=orders", "--body=hello")
	first.ends(exitOK, "")
	dir := filepath.Join(first.cmd.Dir, "store")
	// Nothing of a later version is known but its magic, version and checksum.
	state := []byte("SILO\x00\x00\x00\x03other fields")
	if err := os.WriteFile(filepath.Join(dir, "silo", "state"), binary.BigEndian.AppendUint32(state, crc32.ChecksumIEEE(state)), 0o666); err != nil {
		t.Fatal(err)
	}
	before := filesOf(t, dir)

	flags := map[string][]string{
		"serve":  {"--listen=127.0.0.1:0", "--namesrv-listen=127.0.0.1:0"},
		"put":    {"--topic=orders", "--body=hello"},
		"query":  {"--topic=orders", "--key=k"},
		"backup": {"copy"},
	}
	openNoOldStore := []string{"bench", "admin", "backups", "restore", "controller"}
	for _, command := range new(app).rootCommand().Commands() {
		if name := command.Name(); !slices.Contains(openNoOldStore, name) {
			run(name, flags[name]...).ends(exitFailed, "format version 3")
			if diff := cmp.Diff(before, filesOf(t, dir)); diff != "" {
				t.Fatalf("%s changed the store:\n%s", name, diff)
			}
		}
	}
}

type fileStamp struct {
	Modified time.Time
	CRC      uint32
}

func filesOf(t *testing.T, dir string) map[string]fileStamp {
	t.Helper()
	files := map[string]fileStamp{}
	if err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = fileStamp{info.ModTime(), crc32.ChecksumIEEE(data)}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}
