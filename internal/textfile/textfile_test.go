package textfile

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func scan(source io.Reader) (lines []string, s *Scanner) {
	for s = NewScanner(source, 100); s.Scan(); {
		lines = append(lines, string(s.Line()))
	}
	return lines, s
}

func TestEverySavedFormGivesTheSameLines(t *testing.T) {
	for name, text := range map[string]string{
		"plain":           "a b\n\n订单🚀\n",
		"no last end":     "a b\n\n订单🚀",
		"CRLF":            "\ufeffa b \r\n\t\r\n订单🚀\r\n",
		"CR":              "a b\r\r订单🚀\r",
		"joined":          "a b\u00a0\n\n\ufeff订单🚀\x1a",
		"UTF-16LE":        inUTF16(binary.LittleEndian, "\ufeffa b\r\n\r\n订单🚀\r\n"),
		"UTF-16BE":        inUTF16(binary.BigEndian, "\ufeffa b\n\n订单🚀"),
		"UTF-16, no mark": inUTF16(binary.LittleEndian, "a b\n\n订单🚀"),
	} {
		for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			lines, s := scan(source)
			if diff := cmp.Diff([]string{"a b", "", "订单🚀"}, lines); diff != "" || s.Err() != nil {
				t.Errorf("%s: %v\n%s", name, s.Err(), diff)
			}
		}
	}
}

func TestFailuresNameTheirLine(t *testing.T) {
	first := inUTF16(binary.LittleEndian, "ok\nhalf")
	for want, source := range map[string]io.Reader{
		"longer than 100": strings.NewReader("ok\n" + strings.Repeat("x", 200)),
		"UTF-16":          strings.NewReader(first + "\x00\xd8a\x00"),
		"save it":         strings.NewReader(first + "x"),
		"unplugged":       io.MultiReader(strings.NewReader("ok\nhalf"), iotest.ErrReader(errors.New("unplugged"))),
	} {
		lines, s := scan(source)
		if len(lines) != 1 || s.Number() != 2 || s.Err() == nil || !strings.Contains(s.Err().Error(), want) {
			t.Errorf("%s: got %q, then %v at line %d", want, lines, s.Err(), s.Number())
		}
	}
}

func TestUTF32IsRefusedByName(t *testing.T) {
	for _, text := range []string{"\xff\xfe\x00\x00a\x00\x00\x00", "\x00\x00\xfe\xff\x00\x00\x00a"} {
		if lines, s := scan(strings.NewReader(text)); len(lines) > 0 || s.Err() == nil || !strings.Contains(s.Err().Error(), "UTF-32") {
			t.Errorf("%q: got %q, then %v", text, lines, s.Err())
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestScanDoesNotReadPastItsLine(t *testing.T) {
	for _, text := range []string{"a\n", "a\r", inUTF16(binary.BigEndian, "a\n")} {
		more := readerFunc(func([]byte) (int, error) {
			t.Errorf("%q: waited for more input", text)
			return 0, io.EOF
		})
		if s := NewScanner(io.MultiReader(strings.NewReader(text), more), 100); !s.Scan() {
			t.Errorf("%q: %v", text, s.Err())
		}
	}
}
