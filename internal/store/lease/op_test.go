package lease

import (
	"slices"
	"testing"
)

func FuzzOps(f *testing.F) {
	f.Add(appendOps(nil, name{"g", "orders"}, []op{{kind: opAbandon}, {opLease, retryQueue, 1 << 40, 3}}))
	f.Add([]byte{2, 'g', 0xFF})
	f.Fuzz(func(t *testing.T, body []byte) {
		to, ops, err := decodeOps(body)
		if err != nil {
			return
		}
		if again, opsAgain, err := decodeOps(appendOps(nil, to, ops)); err != nil || again != to || !slices.Equal(opsAgain, ops) {
			t.Fatalf("%v %v comes back as %v %v, %v", to, ops, again, opsAgain, err)
		}
	})
}
