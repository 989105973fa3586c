package prefetch

import (
	"runtime/debug"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMemoryThatWouldFaultCanBePrefetched(t *testing.T) {
	forbidden, err := unix.Mmap(-1, 0, 1<<16, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(forbidden) }()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			t.Fatal(cause)
		}
	}()
	for _, p := range [][]byte{nil, forbidden[:0], forbidden[63:65], forbidden, forbidden[len(forbidden)-1:]} {
		Bytes(p)
	}
}
