package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/timer"
)

const readBufferBytes = 64 << 10

var errBrokenUTF16 = errors.New(`the line is broken UTF-16; save the input as UTF-8, or write \ufffd for that character itself`)

// parseLines yields an item for each line that is not blank, as soon as the line has
// arrived. The caller must stop at the first item that has an error.
func parseLines(input io.Reader, maxBytes int) iter.Seq[item] {
	return func(yield func(item) bool) {
		// The decoder silently turns broken UTF-16 into U+FFFD, which would change a body.
		// UTF-8 input may contain that character, and never starts with the byte FE or FF.
		raw := bufio.NewReaderSize(input, readBufferBytes)
		head, err := raw.Peek(1)
		isUTF16 := err == nil && head[0] >= 0xfe

		// A bufio.Scanner would search a long line from its start again after every read,
		// which takes quadratic time.
		limited := &io.LimitedReader{R: transform.NewReader(raw, unicode.BOMOverride(transform.Nop))}
		lines := bufio.NewReader(limited)
		limit := maxBytes + len("\r\n")
		for number := 1; !errors.Is(err, io.EOF); number++ {
			var line []byte
			if err == nil {
				limited.N = int64(limit) + 1
				line, err = lines.ReadBytes('\n')
			}
			if len(line) > limit {
				err = fmt.Errorf("the line is longer than %d bytes; lines must end in LF or CRLF", maxBytes)
			} else if isUTF16 && bytes.Contains(line, []byte("\ufffd")) {
				err = errBrokenUTF16
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(item{line: number, err: err})
				return
			}
			line = bytes.TrimSpace(line)
			if len(line) > 0 && !yield(parse(number, line)) {
				return
			}
		}
	}
}

func parse(line int, text []byte) item {
	next := item{line: line, weight: int64(min(len(text), windowBytes))}
	var f *fields
	if f, next.err = decode(text); next.err != nil {
		return next
	}
	hadDelay := f.Properties[record.PropertyDelay] != ""
	if next.message, next.err = f.message(); next.err != nil {
		return next
	}
	next.endsTimers = f.EndsTimers
	if f.Topic == record.TimerTopic {
		next.text, next.queueOffset = text, f.QueueOffset.value
	} else if f.DelayLevel == 0 && next.message.DeliverAt.IsZero() {
		next.delayed = hadDelay
		next.untimed = f.StoreTimestamp.given && timer.DropRequest(f.Properties)
	}
	return next
}
