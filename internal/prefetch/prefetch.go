// Package prefetch asks the CPU to load memory that will be needed soon. Unlike a read, that
// neither waits for the memory nor faults, so it is safe on a mapping whose file is gone.
package prefetch

import "unsafe"

// maxBytes is enough to get the CPU's own prefetcher going.
const maxBytes = 2 << 10

// Bytes starts to load the first bytes of p into the CPU's cache. On some architectures it does nothing.
func Bytes(p []byte) {
	if len(p) > 0 {
		lines(unsafe.SliceData(p), min(len(p), maxBytes))
	}
}
