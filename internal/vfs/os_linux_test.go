package vfs

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSpaceOfAFileSystem(t *testing.T) {
	for name, c := range map[string]struct {
		stat    unix.Statfs_t
		want    Space
		percent int
	}{
		"large transfers":   {unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 100, Bfree: 40, Bavail: 30}, Space{Used: 60 * 4096, Free: 30 * 4096}, 67},
		"full":              {unix.Statfs_t{Bsize: 512, Frsize: 512, Blocks: 100}, Space{Used: 51200}, 100},
		"no blocks":         {unix.Statfs_t{Bsize: 512, Frsize: 512}, Space{}, 0},
		"none, some free":   {unix.Statfs_t{Bsize: 512, Frsize: 512, Bfree: 1, Bavail: 1}, Space{}, 0},
		"more free than is": {unix.Statfs_t{Bsize: 512, Frsize: 512, Blocks: 1, Bfree: 2, Bavail: 2}, Space{Free: 1024}, 0},
		"8 EiB":             {unix.Statfs_t{Bsize: 1 << 20, Frsize: 1 << 20, Blocks: 1 << 43, Bfree: 1<<43 - 1, Bavail: 1<<43 - 1}, Space{Used: 1 << 20, Free: maxSpace}, 1},
		"half of 2 EiB":     {unix.Statfs_t{Bsize: 1 << 20, Frsize: 1 << 20, Blocks: 1 << 41, Bfree: 1 << 40, Bavail: 1 << 40}, Space{Used: 1 << 60, Free: 1 << 60}, 50},
	} {
		if got := statSpace(&c.stat); got != c.want || got.Percent() != c.percent {
			t.Errorf("%s: got %+v and %d%%, want %+v and %d%%", name, got, got.Percent(), c.want, c.percent)
		}
	}
}
