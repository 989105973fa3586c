package remoting

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/engine"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// item is a message of a batch.
type item struct {
	Flag      int32
	Body, Tag string
}

func encodeBatch(items ...item) (out []byte) {
	be := binary.BigEndian
	for _, item := range items {
		properties := "TAGS\x01" + item.Tag + "\x02"
		out = be.AppendUint32(out, uint32(itemHeadBytes+len(item.Body)+2+len(properties)))
		out = be.AppendUint32(be.AppendUint64(out, 0), uint32(item.Flag))
		out = append(be.AppendUint32(out, uint32(len(item.Body))), item.Body...)
		out = append(be.AppendUint16(out, uint16(len(properties))), properties...)
	}
	return out
}

func decodeItems(batch []byte) (items []item, err error) {
	messages, err := new(decoder).batch(batch, func(int) error { return nil })
	for _, m := range messages {
		items = append(items, item{m.Flag, string(m.Body), m.Tag})
	}
	return items, err
}

func hasCode(err error, code wire.Code) bool { return err != nil && codeOf(err) == code }

var twoItems = []item{{Flag: -7, Body: "first", Tag: "a"}, {}}

func TestDecodeBatchTakesOnlyWholeItems(t *testing.T) {
	batch := encodeBatch(twoItems...)
	whole := map[int][]item{len(encodeBatch(twoItems[0])): twoItems[:1], len(batch): twoItems}
	for n := range len(batch) + 1 {
		got, err := decodeItems(batch[:n])
		if want := whole[n]; !cmp.Equal(got, want) || (want == nil) != hasCode(err, wire.MessageIllegal) {
			t.Errorf("the first %d bytes: got %v, %v; want %v", n, got, err, want)
		}
	}
}

func TestDecodeBatchBoundsTheItems(t *testing.T) {
	one := encodeBatch(item{})
	if items, err := decodeItems(bytes.Repeat(one, maxBatchItems)); len(items) != maxBatchItems {
		t.Errorf("at the limit: %d items, %v", len(items), err)
	}
	if _, err := decodeItems(bytes.Repeat(one, maxBatchItems+1)); !hasCode(err, wire.MessageIllegal) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestDecodeBatchReservesMemoryForPropertiesFirst(t *testing.T) {
	crowded, reserved := item{Tag: strings.Repeat("\x02a\x01b", 4000)}, 0
	_, err := new(decoder).batch(encodeBatch(crowded, crowded), func(bytes int) error { reserved = bytes; return core.ErrBusy })
	if !errors.Is(err, core.ErrBusy) || reserved < 8000*decodedPropertyBytes {
		t.Errorf("got %v after reserving %d bytes", err, reserved)
	}
	if _, err := decodeItems(encodeBatch(item{Tag: strings.Repeat("x", record.MaxPropertiesBytes)})); !hasCode(err, wire.MessageIllegal) {
		t.Errorf("properties that no record can hold: %v", err)
	}
}

func FuzzDecodeBatch(f *testing.F) {
	f.Add(encodeBatch(twoItems...))
	f.Add(bytes.Repeat([]byte{0xFF}, 40))
	f.Add(bytes.Repeat([]byte{0x80}, 40))
	f.Fuzz(func(t *testing.T, batch []byte) {
		items, err := decodeItems(batch)
		if err != nil {
			if items != nil || !hasCode(err, wire.MessageIllegal) {
				t.Fatalf("got %d items and %v", len(items), err)
			}
			return
		}
		if again, err := decodeItems(encodeBatch(items...)); err != nil || !cmp.Equal(again, items) {
			t.Fatalf("the batch held %v, and came back as %v, %v", items, again, err)
		}
	})
}

// The broker adds properties to each message in place, and any number of them must fit.
func TestTheMessagesOfADecoderDoNotOverlap(t *testing.T) {
	d := new(decoder)
	for round := range 3 {
		messages := make([]engine.Message, 5)
		for i := range messages {
			n := strconv.Itoa(i)
			st.Must(t, d.properties(&messages[i], wiretest.Properties("z", "old", "KEYS", " a"+n+"  b ", "z", n)))
		}
		var want record.Pairs
		for added := range round * brokerPairs {
			want.Set("a"+strconv.Itoa(added), "added")
			for i := range messages {
				messages[i].Properties.Set("a"+strconv.Itoa(added), "added")
			}
		}
		for i, m := range messages {
			n := strconv.Itoa(i)
			want.Set("z", n)
			st.WantEqual(t, "keys and properties", []any{m.Keys, m.Properties}, []any{[]string{"a" + n, "b"}, want})
		}
		d.release()
		d = newDecoder()
	}
}
