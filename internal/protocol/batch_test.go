package protocol

import (
	"bytes"
	"testing"
)

// The items of a batch, with their fixed fields, are all of it and in order.
func FuzzParseBatch(f *testing.F) {
	const item = "\x00\x00\x00\x1e" + "unused.." + "\x00\x00\x00\x07" + "\x00\x00\x00\x04body" + "\x00\x04k\x01v\x02"
	for n := range 2*len(item) + 1 {
		f.Add([]byte(item + item)[:n])
	}
	f.Fuzz(func(t *testing.T, batch []byte) {
		items, err := ParseBatch(batch)
		if err != nil {
			if string(batch) == item || string(batch) == item+item {
				t.Fatal(err)
			}
			return
		}
		for i, item := range items {
			afterBody, hasBody := bytes.CutPrefix(batch[itemHeadBytes:], item.Body)
			rest, hasProperties := bytes.CutPrefix(afterBody[2:], item.Properties)
			if batch = rest; !hasBody || !hasProperties {
				t.Fatalf("item %d is not what the batch has", i)
			}
		}
		if len(batch) > 0 || len(items) == 0 {
			t.Fatalf("%d items leave %d bytes", len(items), len(batch))
		}
	})
}
