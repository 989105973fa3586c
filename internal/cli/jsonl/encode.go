// Package jsonl is the command's JSON Lines form of messages and receipts, and
// the pipeline that stores a stream of them. docs/command.md lists the fields.
package jsonl

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"net/netip"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/inflate"
)

// AppendReceipt appends a receipt's line.
func AppendReceipt(out []byte, r silo.Receipt) []byte {
	out = appendPlace(out, []byte(r.Queue.Topic), r.Queue.ID, int64(r.QueueOffset), int64(r.LogOffset), r.StoreHost)
	return append(out, "}\n"...)
}

// A Printer writes records as lines, and holds one piece of a body at a time.
type Printer struct {
	Out *bufio.Writer
	// EndsTimers adds the field that names the timers that a record fires, rolls or recalls.
	EndsTimers bool
	buffer     []byte
}

// Print writes a record's line. The body and sysFlag are separate arguments, so that they
// can be those of the expanded message.
func (p *Printer) Print(r record.Record, body inflate.Body, sysFlag int32) error {
	p.buffer = appendPlace(p.buffer[:0], r.Topic(), r.QueueID(), r.QueueOffset(), r.LogOffset(), r.StoreHost())
	if p.EndsTimers {
		p.buffer = appendEnds(p.buffer, r)
	}
	return p.printRest(r, body, sysFlag)
}

// PrintWaiting is Print for a waiting message. The line has its destination and due time,
// so that it can be put.
func (p *Printer) PrintWaiting(w silo.Waiting, body inflate.Body, sysFlag int32) error {
	r := record.Record(w.Bytes())
	p.buffer = appendPlace(p.buffer[:0], []byte(w.To.Topic), w.To.ID, r.QueueOffset(), r.LogOffset(), r.StoreHost())
	p.buffer = appendNumber(p.buffer, `,"deliverAt":`, w.DeliverAt.UnixMilli())
	return p.printRest(r, body, sysFlag)
}

// printRest completes the line that the buffer begins.
func (p *Printer) printRest(r record.Record, body inflate.Body, sysFlag int32) error {
	// Out keeps its first error, which the last write returns.
	p.buffer = appendFields(p.buffer, r, sysFlag)
	_, _ = p.Out.Write(p.buffer)
	if body.Text {
		_, _ = p.Out.WriteString(`,"body":"`)
		for piece := range body.Pieces {
			p.buffer = appendEscaped(p.buffer[:0], piece)
			_, _ = p.Out.Write(p.buffer)
		}
	} else {
		_, _ = p.Out.WriteString(`,"bodyBase64":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, p.Out)
		for piece := range body.Pieces {
			_, _ = encoder.Write(piece)
		}
		_ = encoder.Close()
	}
	_, err := p.Out.WriteString("\"}\n")
	return err
}

// appendEnds appends the field endsTimers, if the record ends any.
func appendEnds(out []byte, r record.Record) []byte {
	start, label := len(out), `,"endsTimers":[`
	for offset := range r.EndedTimers {
		out, label = appendNumber(out, label, offset), ","
	}
	if len(out) == start {
		return out
	}
	return append(out, ']')
}

// appendFields appends all that comes between the place and the body.
func appendFields(out []byte, r record.Record, sysFlag int32) []byte {
	out = appendNumber(out, `,"size":`, int64(len(r)))
	out = appendNumber(out, `,"sysFlag":`, int64(sysFlag))
	out = appendNumber(out, `,"flag":`, int64(r.Flag()))
	out = appendNumber(out, `,"bornTimestamp":`, r.BornTime())
	out = appendNumber(out, `,"storeTimestamp":`, r.StoreTime())
	out = append(r.BornHost().AppendTo(append(out, `,"bornHost":"`...)), '"')
	out = append(r.StoreHost().AppendTo(append(out, `,"storeHost":"`...)), '"')
	out = appendNumber(out, `,"reconsumeTimes":`, int64(r.ReconsumeTimes()))
	out = appendNumber(out, `,"preparedTransactionOffset":`, r.PreparedOffset())
	return appendProperties(append(out, `,"properties":`...), r.Properties())
}

func appendPlace(out, topic []byte, queueID int, queueOffset, logOffset int64, host netip.AddrPort) []byte {
	out = appendString(append(out, `{"topic":`...), topic)
	out = appendNumber(out, `,"queueId":`, int64(queueID))
	out = appendNumber(out, `,"queueOffset":`, queueOffset)
	out = appendNumber(out, `,"commitLogOffset":`, logOffset)
	out = append(append(out, `,"offsetMsgId":"`...), record.FormatID(host, logOffset)...)
	return append(out, '"')
}

func appendNumber(out []byte, label string, n int64) []byte {
	return strconv.AppendInt(append(out, label...), n, 10)
}

// appendProperties appends the properties sorted by name. If a name is repeated, the last value wins.
func appendProperties(out []byte, properties record.Properties) []byte {
	type pair struct{ name, value []byte }
	pairs := make([]pair, 0, 16)
	for name, value := range properties.All() {
		if !record.Hidden(string(name)) {
			pairs = append(pairs, pair{name, value})
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return bytes.Compare(a.name, b.name) })
	out = append(out, '{')
	for i, p := range pairs {
		if i+1 < len(pairs) && bytes.Equal(p.name, pairs[i+1].name) {
			continue
		}
		out = appendString(append(appendString(out, p.name), ':'), p.value)
		if i+1 < len(pairs) {
			out = append(out, ',')
		}
	}
	return append(out, '}')
}

// verbatim is true for the bytes that need no escape in a string.
var verbatim = func() (table [256]bool) {
	for c := ' '; c <= '~'; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

func appendString(out, text []byte) []byte {
	return append(appendEscaped(append(out, '"'), text), '"')
}

// appendEscaped also escapes characters that JSON allows, but that a terminal would
// interpret or a reader would treat as a line end. Bytes that are not UTF-8 become U+FFFD.
func appendEscaped(out, text []byte) []byte {
	const hex = "0123456789abcdef"
	start := 0
	for i := 0; i < len(text); {
		if verbatim[text[i]] {
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if r >= 0xa0 && size > 1 && r != '\u2028' && r != '\u2029' {
			i += size
			continue
		}
		out = append(out, text[start:i]...)
		switch r {
		case '"', '\\':
			out = append(out, '\\', byte(r))
		case '\n':
			out = append(out, `\n`...)
		case '\t':
			out = append(out, `\t`...)
		default:
			out = append(out, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		}
		i += size
		start = i
	}
	return append(out, text[start:]...)
}
