package inflate

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/silo/silo/internal/record"
)

func compress(t testing.TB, codec int32, body []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	var writer io.WriteCloser
	var err error
	switch codec {
	case record.CodecLZ4:
		writer = lz4.NewWriter(&out)
	case record.CodecZstd:
		if writer, err = zstd.NewWriter(&out); err != nil {
			t.Fatal(err)
		}
	default:
		writer = zlib.NewWriter(&out)
	}
	_, err = writer.Write(body)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func joined(body Body) (whole []byte) {
	for piece := range body.Pieces {
		whole = append(whole, piece...)
	}
	return whole
}

func TestPiecesEndWhereCharactersDo(t *testing.T) {
	var expander Expander
	for size := pieceBytes - 4; size <= pieceBytes; size++ {
		for tail, text := range map[string]bool{"": true, "🚀订": true, "🚀\xe8\xae": false} {
			want := []byte(strings.Repeat("a", size) + tail)
			bodies := []Body{Stored(want), {}}
			for _, codec := range []int32{record.CodecZlib, record.CodecLZ4, record.CodecZstd} {
				var err error
				if bodies[1], _, err = expander.Expand(compress(t, codec, want), codec|record.FlagCompressed); err != nil {
					t.Fatal(err)
				}
				for _, body := range bodies {
					if body.Size != len(want) || body.Text != text || !bytes.Equal(joined(body), want) {
						t.Fatalf("codec %#x, %d bytes and %q: got %d bytes, text: %v", codec, size, tail, body.Size, body.Text)
					}
					for piece := range body.Pieces {
						if len(piece) > pieceBytes || text && !utf8.Valid(piece) {
							t.Fatalf("codec %#x, %d bytes and %q: a piece has %d bytes", codec, size, tail, len(piece))
						}
					}
				}
			}
		}
	}
}

func TestExpand(t *testing.T) {
	var expander Expander
	want := bytes.Repeat([]byte("order "), 1000)
	for _, codec := range []int32{0, record.CodecZlib, record.CodecLZ4, record.CodecZstd} {
		stored, flag := compress(t, codec, want), codec|record.FlagCompressed|record.TransactionCommit
		half := stored[:len(stored)/2]
		if got, gotFlag, err := expander.Expand(half, flag); err == nil || !bytes.Equal(joined(got), half) || gotFlag != flag {
			t.Errorf("codec %#x, cut short: %d bytes, flag %#x, %v", codec, got.Size, gotFlag, err)
		}
		if got, gotFlag, err := expander.Expand(stored, flag); err != nil || !bytes.Equal(joined(got), want) || gotFlag != record.TransactionCommit {
			t.Errorf("codec %#x: %d bytes, flag %#x, %v", codec, got.Size, gotFlag, err)
		}
	}
}

func TestExpansionIsBounded(t *testing.T) {
	stored := compress(t, record.CodecZstd, make([]byte, maxBytes+1))
	_, _, err := new(Expander).Expand(stored, record.FlagCompressed|record.CodecZstd)
	if err == nil || !strings.Contains(err.Error(), "more than 64 MiB") {
		t.Errorf("got %v", err)
	}
}
