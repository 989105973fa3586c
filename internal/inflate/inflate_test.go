package inflate

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"strings"
	"testing"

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

func TestExpand(t *testing.T) {
	var expander Expander
	want := bytes.Repeat([]byte("order "), 1000)
	for _, codec := range []int32{0, record.CodecZlib, record.CodecLZ4, record.CodecZstd} {
		stored, flag := compress(t, codec, want), codec|record.FlagCompressed|record.TransactionCommit
		half := stored[:len(stored)/2]
		if got, gotFlag, err := expander.Expand(half, flag); err == nil || !bytes.Equal(got, half) || gotFlag != flag {
			t.Errorf("codec %#x, cut short: %d bytes, flag %#x, %v", codec, len(got), gotFlag, err)
		}
		if got, gotFlag, err := expander.Expand(stored, flag); err != nil || !bytes.Equal(got, want) || gotFlag != record.TransactionCommit {
			t.Errorf("codec %#x: %d bytes, flag %#x, %v", codec, len(got), gotFlag, err)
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
