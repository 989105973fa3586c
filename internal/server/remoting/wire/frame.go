package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A frame is
//
//	length of the rest (4) | header format (1) | header length (3) | header | body
const (
	prefixBytes = 8

	formatJSON   = 0
	formatBinary = 1

	// MaxFrameBytes is RocketMQ's limit on the size of a frame, including the length field.
	MaxFrameBytes = 16 << 20
	// A header holds at most 32 KiB of properties, and escaping can turn each byte into six.
	maxHeaderBytes = 256 << 10
	maxFields      = 128
	// MaxResponseBytes limits the size of a response's body.
	MaxResponseBytes = MaxFrameBytes - maxHeaderBytes
	// Headers up to smallHeaderBytes are not counted against the Memory: the limits on
	// the number of requests and names bound their total size.
	smallHeaderBytes = 2 << 10
)

var be = binary.BigEndian

var errMalformed = errors.New("malformed frame")

// prefix is the header format and the sizes that the first bytes of a frame declare.
type prefix struct {
	binary       bool
	header, body int
}

func parsePrefix(p []byte) (prefix, error) {
	length, format, header := int(int32(be.Uint32(p))), p[4], int(be.Uint32(p[4:])&0xFFFFFF)
	switch {
	case format != formatJSON && format != formatBinary:
		return prefix{}, fmt.Errorf("%w: it starts with %q, which is neither RocketMQ's remoting protocol nor gRPC", errMalformed, p[:prefixBytes])
	case header > maxHeaderBytes || header > length-4:
		return prefix{}, fmt.Errorf("%w: a header of %d bytes in a frame of %d", errMalformed, header, length)
	}
	return prefix{binary: format == formatBinary, header: header, body: length - 4 - header}, nil
}

// parseHeader fills in all of c except its body. It keeps no reference to header.
func (c *Command) parseHeader(header []byte, isBinary bool) error {
	c.Binary = isBinary
	parse := c.parseJSON
	if isBinary {
		parse = c.parseBinary
	}
	if !parse(string(header)) {
		return fmt.Errorf("%w: its header can't be read", errMalformed)
	}
	if len(header) > smallHeaderBytes { // copy, or keeping one field would keep the whole header alive
		c.Remark = strings.Clone(c.Remark)
		for i, field := range c.Fields {
			c.Fields[i] = Field{strings.Clone(field.Name), strings.Clone(field.Value)}
		}
	}
	return nil
}

// appendHead appends all of the frame except its body.
func (c *Command) appendHead(out []byte) []byte {
	start := len(out)
	out = append(out, make([]byte, prefixBytes)...)
	format := uint32(formatJSON)
	if c.Binary {
		out, format = c.appendBinary(out), formatBinary
	} else {
		out = c.appendJSON(out)
	}
	header := len(out) - start - prefixBytes
	be.PutUint32(out[start:], uint32(4+header+len(c.Body)))
	be.PutUint32(out[start+4:], format<<24|uint32(header))
	return out
}

// languages lists the client languages, indexed by their numbers in a binary header.
var languages = []string{"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", otherLanguage, "HTTP", ownLanguage, "PHP", "OMS", "RUST", "NODE_JS"}

const ownLanguage, otherLanguage = "GO", "OTHER"

// knownLanguage returns name if a Java client can decode it, and otherwise otherLanguage.
func knownLanguage(name string) string {
	if i := slices.Index(languages, name); i >= 0 {
		return languages[i]
	}
	return otherLanguage
}

func (c *Command) appendBinary(out []byte) []byte {
	out = append(be.AppendUint16(out, uint16(c.Code)), byte(slices.Index(languages, knownLanguage(c.Language))))
	out = be.AppendUint16(out, uint16(c.Version))
	out = be.AppendUint32(be.AppendUint32(out, uint32(c.Opaque)), uint32(c.Flag))
	out = append(be.AppendUint32(out, uint32(len(c.Remark))), c.Remark...)
	out = be.AppendUint32(out, 0)
	start := len(out)
	for _, field := range c.Fields {
		out = append(be.AppendUint16(out, uint16(len(field.Name))), field.Name...)
		out = append(be.AppendUint32(out, uint32(len(field.Value))), field.Value...)
	}
	be.PutUint32(out[start-4:], uint32(len(out)-start))
	return out
}

// cursor reads a binary header. After a read past the end, it returns zero values.
type cursor struct {
	rest  string
	short bool
}

func (c *cursor) take(n uint32) (taken string) {
	c.short = c.short || uint64(n) > uint64(len(c.rest))
	if !c.short {
		taken, c.rest = c.rest[:n], c.rest[n:]
	}
	return taken
}

func (c *cursor) number(bytes uint32) (n uint32) {
	for _, b := range []byte(c.take(bytes)) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (c *Command) parseBinary(header string) bool {
	in := cursor{rest: header}
	c.Code, c.Language = Code(in.number(2)), otherLanguage
	if language := int(in.number(1)); language < len(languages) {
		c.Language = languages[language]
	}
	c.Version, c.Opaque, c.Flag = int32(in.number(2)), int32(in.number(4)), int32(in.number(4))
	c.Remark = in.take(in.number(4))
	fields := cursor{rest: in.take(in.number(4))}
	for fields.rest != "" && !fields.short && len(c.Fields) < maxFields {
		c.Fields = append(c.Fields, Field{fields.take(fields.number(2)), fields.take(fields.number(4))})
	}
	return !in.short && !fields.short && fields.rest == ""
}
