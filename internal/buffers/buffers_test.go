package buffers

import "testing"

func TestABufferFitsItsSizeClosely(t *testing.T) {
	lastClass, lastRounded := 0, 0
	for size := 1 << minSizeBits; size <= 1<<maxSizeBits; size += 1 + size/1000 {
		class, rounded := sizeClass(size)
		if rounded < size || rounded > size+size/8 || lastRounded > 0 && (rounded == lastRounded) != (class == lastClass) || class > lastClass+1 {
			t.Fatalf("%d bytes get class %d of %d, after class %d of %d", size, class, rounded, lastClass, lastRounded)
		}
		lastClass, lastRounded = class, rounded
	}
	grown := make([]byte, 7, 5000)
	Put(&grown)
	if got := *Get(5001); len(got) != 0 || cap(got) < 5001 {
		t.Errorf("got %d bytes of %d", len(got), cap(got))
	}
}
