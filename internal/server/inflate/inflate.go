// Package inflate expands the bodies that RocketMQ's clients compress. It returns
// them in pieces, since a small record can expand to a thousand times its size.
package inflate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/silo/silo/internal/record"
)

const (
	// maxBytes bounds an expanded body. Clients refuse a body over 4 MiB before they
	// compress it, unless they are configured otherwise.
	maxBytes = 64 << 20
	// pieceBytes is how much of a body is expanded, or escaped, at once.
	pieceBytes = 64 << 10
)

// A Body is a message's body, ready to be printed or delivered.
type Body struct {
	Size int
	Text bool // it is UTF-8

	data []byte
	// If expander is set, data is still compressed: its expansion was too long to keep.
	expander *Expander
	codec    int32
}

// Stored returns the Body of bytes that need no expanding.
func Stored(data []byte) Body { return Body{Size: len(data), Text: utf8.Valid(data), data: data} }

// Short returns the whole body, if that is a single piece.
func (b Body) Short() ([]byte, bool) {
	if b.expander != nil || len(b.data) > pieceBytes {
		return nil, false
	}
	return b.data, true
}

// Pieces yields the body in order. Each piece ends at a character boundary, and is
// valid until the next one is yielded.
func (b Body) Pieces(yield func([]byte) bool) {
	if b.expander != nil {
		_ = b.expander.pieces(b.data, b.codec, yield) // Expand has read the same bytes without an error
		return
	}
	rest := b.data
	for len(rest) > pieceBytes {
		n := wholeCharacters(rest[:pieceBytes])
		if !yield(rest[:n]) {
			return
		}
		rest = rest[n:]
	}
	yield(rest)
}

// wholeCharacters returns the length of piece, minus an incomplete last character.
func wholeCharacters(piece []byte) int {
	for n := len(piece) - 1; n >= 0 && n > len(piece)-utf8.UTFMax; n-- {
		if !utf8.FullRune(piece[n:]) {
			return n
		}
	}
	return len(piece)
}

// An Expander keeps its buffers from one body to the next. The zero Expander is
// ready for use. It starts no goroutine, and so needs no closing.
type Expander struct {
	zstd  *zstd.Decoder
	piece []byte
}

// Expand returns the body as its producer gave it, valid until the next call,
// and the sysFlag that goes with that. On failure it returns both unchanged.
// It reads the whole body, so that it finds any error before anything is printed.
func (e *Expander) Expand(stored []byte, sysFlag int32) (Body, int32, error) {
	if sysFlag&record.FlagCompressed == 0 {
		return Stored(stored), sysFlag, nil
	}
	body := Body{Text: true, data: stored, expander: e, codec: sysFlag & record.CodecMask}
	pieces := 0
	err := e.pieces(stored, body.codec, func(piece []byte) bool {
		pieces++
		body.Size += len(piece)
		body.Text = body.Text && utf8.Valid(piece)
		return body.Size <= maxBytes
	})
	switch {
	case err != nil:
		return Stored(stored), sysFlag, fmt.Errorf(notExpanded, err)
	case body.Size > maxBytes:
		return Stored(stored), sysFlag, fmt.Errorf("the body expands to more than %d MiB", maxBytes>>20)
	case pieces == 1:
		body.data, body.expander = e.piece[:body.Size], nil
	}
	return body, sysFlag &^ (record.FlagCompressed | record.CodecMask), nil
}

// Head is like Expand for the start of a body: it returns up to limit bytes, which belong to
// the caller, and expands little more than those. cut says that the body is longer. Text is
// cut between characters.
func (e *Expander) Head(stored []byte, sysFlag int32, limit int) (head []byte, cut bool, err error) {
	take := func(piece []byte) bool {
		cut = len(head)+len(piece) > limit
		head = append(head, piece[:min(len(piece), limit-len(head))]...)
		return !cut
	}
	if sysFlag&record.FlagCompressed == 0 {
		take(stored)
	} else if err := e.pieces(stored, sysFlag&record.CodecMask, take); err != nil {
		return nil, false, fmt.Errorf(notExpanded, err)
	}
	if cut {
		head = head[:wholeCharacters(head)]
	}
	return head, cut, nil
}

const notExpanded = "the body is marked as compressed but can't be expanded: %w"

func (e *Expander) pieces(stored []byte, codec int32, yield func([]byte) bool) error {
	reader, err := e.open(bytes.NewReader(stored), codec)
	if err != nil {
		return err
	}
	if e.piece == nil {
		e.piece = make([]byte, pieceBytes)
	}
	// io.ReadFull would return the same error for a short last piece as for a truncated body.
	for filled := 0; ; {
		n, err := reader.Read(e.piece[filled:])
		filled += n
		switch {
		case errors.Is(err, io.EOF):
			yield(e.piece[:filled])
			return nil
		case err != nil:
			return err
		case filled == pieceBytes:
			end := wholeCharacters(e.piece)
			if !yield(e.piece[:end]) {
				return nil
			}
			filled = copy(e.piece, e.piece[end:])
		}
	}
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
	return nil, fmt.Errorf("codec %#x is not zlib, LZ4 or Zstandard", codec)
}
