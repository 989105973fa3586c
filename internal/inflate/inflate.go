// Package inflate expands the bodies that RocketMQ's clients compress.
package inflate

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/silo/silo/internal/record"
)

// maxBytes bounds an expanded body. Clients refuse a body over 4 MiB before they
// compress it, unless they are told otherwise.
const maxBytes = 64 << 20

// An Expander keeps its buffers from one body to the next. The zero Expander is
// ready for use. It starts no goroutine, and so needs no closing.
type Expander struct {
	zstd *zstd.Decoder
	out  bytes.Buffer
}

// Expand returns the body as its producer gave it, valid until the next call,
// and the sysFlag that goes with that. On failure it returns both unchanged.
func (e *Expander) Expand(body []byte, sysFlag int32) ([]byte, int32, error) {
	if sysFlag&record.FlagCompressed == 0 {
		return body, sysFlag, nil
	}
	e.out.Reset()
	reader, err := e.open(bytes.NewReader(body), sysFlag&record.CodecMask)
	if err == nil {
		_, err = e.out.ReadFrom(io.LimitReader(reader, maxBytes+1))
	}
	switch {
	case err != nil:
		return body, sysFlag, fmt.Errorf("the body is marked as compressed but can't be expanded: %w", err)
	case e.out.Len() > maxBytes:
		return body, sysFlag, fmt.Errorf("the body expands to more than %d MiB", maxBytes>>20)
	}
	return e.out.Bytes(), sysFlag &^ (record.FlagCompressed | record.CodecMask), nil
}

func (e *Expander) open(source io.Reader, codec int32) (io.Reader, error) {
	switch codec {
	case 0, record.CodecZlib:
		return zlib.NewReader(source)
	case record.CodecLZ4:
		return lz4.NewReader(source), nil
	case record.CodecZstd:
		if e.zstd != nil {
			return e.zstd, e.zstd.Reset(source)
		}
		var err error
		e.zstd, err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*maxBytes))
		return e.zstd, err
	}
	return nil, fmt.Errorf("codec %#x is none of zlib, LZ4 and Zstandard", codec)
}
