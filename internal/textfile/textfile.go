// Package textfile reads text however an editor or a shell saved it.
package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	byteOrderMark = '\ufeff'
	bufferBytes   = 64 << 10
)

// A Scanner yields the lines of a text in UTF-8 or UTF-16, which may end in LF,
// CRLF or CR. It never waits for input beyond the line that it yields.
type Scanner struct {
	source   io.Reader
	maxBytes int
	lines    *bufio.Scanner
	number   int
	searched int  // bytes of the coming line known to hold no line end
	afterCR  bool // an LF that comes next belongs to the line before
}

// NewScanner returns a Scanner that fails at a line longer than maxBytes.
func NewScanner(source io.Reader, maxBytes int) *Scanner {
	return &Scanner{source: source, maxBytes: maxBytes}
}

// Scan moves to the next line, and returns false at the end or at an error.
func (s *Scanner) Scan() bool {
	if s.lines == nil {
		s.lines = bufio.NewScanner(decode(s.source))
		room := s.maxBytes + len("\n\n") // the rest of one line end, and the next
		s.lines.Buffer(make([]byte, min(bufferBytes, room)), room)
		s.lines.Split(s.split)
	}
	s.number++
	// After a failed read bufio yields what it has, which may be half a line.
	return s.lines.Scan() && s.lines.Err() == nil
}

// Line returns the line without white space or byte-order marks around it; files
// that were joined have such marks in the middle. Bytes that are not UTF-8 are
// left as they are. The slice is valid until the next Scan.
func (s *Scanner) Line() []byte {
	return bytes.TrimFunc(s.lines.Bytes(), func(r rune) bool {
		const dosEnd = 0x1a
		return unicode.IsSpace(r) || r == byteOrderMark || r == dosEnd
	})
}

// Indent returns the white space that Line leaves off the start of the line.
func (s *Scanner) Indent() []byte {
	line := bytes.TrimLeft(s.lines.Bytes(), string(byteOrderMark))
	return line[:len(line)-len(bytes.TrimLeftFunc(line, unicode.IsSpace))]
}

// Number returns the number, from 1, of the line that Scan last tried to read.
func (s *Scanner) Number() int { return s.number }

// Err returns what made Scan return false, or nil for the end of the text.
func (s *Scanner) Err() error {
	if errors.Is(s.lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the line is longer than %d bytes", s.maxBytes)
	}
	return s.lines.Err()
}

func (s *Scanner) split(data []byte, atEOF bool) (int, []byte, error) {
	start := 0
	if s.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	from := max(start, s.searched)
	end := len(data)
	if i := bytes.IndexByte(data[from:], '\n'); i >= 0 {
		end = from + i
	}
	if i := bytes.IndexByte(data[from:end], '\r'); i >= 0 {
		end = from + i
	}
	switch {
	case end < len(data):
		s.searched, s.afterCR = 0, data[end] == '\r'
		return end + 1, data[start:end], nil
	case atEOF && start < end:
		s.searched = 0
		return end, data[start:], nil
	}
	s.searched = end
	return 0, nil, nil
}

// decode tells UTF-16 by its mark, or by the zero in a first ASCII character.
func decode(source io.Reader) io.Reader {
	buffered := bufio.NewReader(source)
	head, err := buffered.Peek(2)
	switch {
	case err != nil:
		return io.MultiReader(bytes.NewReader(head), failing{err})
	case isUTF32(buffered, string(head)):
		return failing{errors.New("the text is UTF-32; save it as UTF-8")}
	case string(head) == "\xff\xfe" || head[0] != 0 && head[1] == 0:
		return &utf16Reader{source: buffered, order: binary.LittleEndian}
	case string(head) == "\xfe\xff" || head[0] == 0 && head[1] != 0:
		return &utf16Reader{source: buffered, order: binary.BigEndian}
	}
	return buffered
}

// isUTF32 goes by the mark. It reads on only where the first line can't have ended.
func isUTF32(source *bufio.Reader, head string) bool {
	if head != "\xff\xfe" && head != "\x00\x00" {
		return false
	}
	mark, _ := source.Peek(4) // a source that has failed or ended does so again
	return string(mark) == "\xff\xfe\x00\x00" || string(mark) == "\x00\x00\xfe\xff"
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// A utf16Reader turns UTF-16 into UTF-8.
type utf16Reader struct {
	source  *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
	err     error
}

var errBrokenUTF16 = errors.New("the text starts as UTF-16 but does not go on so; save it as UTF-8")

// Read stops at each line end, so that an error never comes with whole lines.
func (u *utf16Reader) Read(p []byte) (int, error) {
	for u.err == nil && u.decoded.Len() < len(p) {
		var r rune
		if r, u.err = u.character(); u.err != nil {
			break
		}
		u.decoded.WriteRune(r)
		if r == '\n' || r == '\r' {
			break
		}
	}
	if u.decoded.Len() == 0 {
		return 0, u.err
	}
	return u.decoded.Read(p)
}

func (u *utf16Reader) character() (rune, error) {
	first, err := u.unit()
	if err != nil || !utf16.IsSurrogate(first) {
		return first, err
	}
	second, err := u.unit()
	if r := utf16.DecodeRune(first, second); err == nil && r != utf8.RuneError {
		return r, nil
	}
	return 0, errBrokenUTF16
}

func (u *utf16Reader) unit() (rune, error) {
	pair, err := u.source.Peek(2)
	if len(pair) == 1 && errors.Is(err, io.EOF) {
		return 0, errBrokenUTF16
	}
	if err != nil {
		return 0, err
	}
	unit := u.order.Uint16(pair)
	_, err = u.source.Discard(2)
	return rune(unit), err
}
