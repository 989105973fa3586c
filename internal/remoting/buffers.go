package remoting

import (
	"math/bits"
	"sync"
)

// Buffers are used again, the large ones too: at the rate at which those would
// otherwise become garbage, the heap grows to several times what is in use. They are
// pooled by size, in eight steps from one power of two to the next, so that none is
// much larger than the claim for it.
const (
	stepBits     = 3
	minSizeBits  = 10
	maxSizeBits  = 25 // a frame fits
	classesCount = (maxSizeBits - minSizeBits + 1) << stepBits
)

var pools [classesCount]sync.Pool // of *[]byte

// sizeClass returns the pool for a size, and the size of its buffers.
func sizeClass(size int) (class, rounded int) {
	last := max(size, 1<<minSizeBits+1) - 1
	shift := bits.Len(uint(last)) - 1 - stepBits
	steps := last >> shift // from 8 to 15
	return (shift-minSizeBits+stepBits)<<stepBits + steps - 1<<stepBits, (steps + 1) << shift
}

// getBuffer returns an empty buffer with room for at least size bytes.
func getBuffer(size int) *[]byte {
	if class, rounded := sizeClass(size); class < len(pools) {
		if pooled := pools[class].Get(); pooled != nil {
			return pooled.(*[]byte)
		}
		size = rounded
	}
	buffer := make([]byte, 0, size)
	return &buffer
}

// putBuffer takes any buffer, also one that has grown since getBuffer.
func putBuffer(buffer *[]byte) {
	class, rounded := sizeClass(cap(*buffer))
	if rounded > cap(*buffer) {
		class--
	}
	if *buffer = (*buffer)[:0]; class >= 0 && class < len(pools) {
		pools[class].Put(buffer)
	}
}
