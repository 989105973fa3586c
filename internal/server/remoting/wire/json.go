package wire

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON headers are read and written by hand. Every message has one, and encoding/json
// would take longer to process it than the store takes to store the message.

// maxHeaderDepth limits the nesting of an unknown member of a header.
const maxHeaderDepth = 8

func (c *Command) appendJSON(out []byte) []byte {
	out = strconv.AppendInt(append(out, `{"code":`...), int64(c.Code), 10)
	if len(c.Fields) > 0 {
		out = append(out, `,"extFields":{`...)
		for _, field := range c.Fields {
			out = append(appendString(append(appendString(out, field.Name), ':'), field.Value), ',')
		}
		out[len(out)-1] = '}'
	}
	out = strconv.AppendInt(append(out, `,"flag":`...), int64(c.Flag), 10)
	out = appendString(append(out, `,"language":`...), knownLanguage(c.Language))
	out = strconv.AppendInt(append(out, `,"opaque":`...), int64(c.Opaque), 10)
	if c.Remark != "" {
		out = appendString(append(out, `,"remark":`...), c.Remark)
	}
	out = strconv.AppendInt(append(out, `,"serializeTypeCurrentRPC":"JSON","version":`...), int64(c.Version), 10)
	return append(out, '}')
}

func appendString(out []byte, text string) []byte {
	const digits = "0123456789abcdef"
	out = append(out, '"')
	from := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out, from = append(append(out, text[from:i]...), '\\', c), i+1
		case c < ' ':
			out, from = append(append(out, text[from:i]...), '\\', 'u', '0', '0', digits[c>>4], digits[c&0xF]), i+1
		}
	}
	return append(append(out, text[from:]...), '"')
}

func (c *Command) parseJSON(header string) bool {
	s := scanner{rest: header}
	hasCode := false
	c.Language = otherLanguage
	for more := s.open('{', '}'); more; more = s.next('}') {
		switch s.name() {
		case "code":
			c.Code, hasCode = Code(s.number()), true
		case "language":
			c.Language = knownLanguage(s.scalar())
		case "version":
			c.Version = s.number()
		case "opaque":
			c.Opaque = s.number()
		case "flag":
			c.Flag = s.number()
		case "remark":
			c.Remark = s.scalar()
		case "extFields":
			c.Fields = s.fields(c.Fields)
		default:
			s.skip(maxHeaderDepth)
		}
	}
	s.peek()
	return hasCode && !s.bad && s.rest == ""
}

// scanner reads JSON. After a syntax error, it behaves as if the input had ended.
type scanner struct {
	rest string
	bad  bool
}

func (s *scanner) require(ok bool) bool {
	if !ok {
		s.rest, s.bad = "", true
	}
	return !s.bad
}

func (s *scanner) peek() byte {
	for ; s.rest != ""; s.rest = s.rest[1:] {
		if c := s.rest[0]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

// open and next report whether another item of an object or an array follows.
func (s *scanner) open(start, end byte) bool { return s.require(s.accept(start)) && !s.accept(end) }
func (s *scanner) next(end byte) bool        { return !s.accept(end) && s.require(s.accept(',')) }

func (s *scanner) name() string {
	name := s.quoted()
	s.require(s.accept(':'))
	return name
}

func (s *scanner) fields(fields Fields) Fields {
	if s.peek() != '{' {
		s.require(s.scalar() == "")
		return fields
	}
	for more := s.open('{', '}'); more && s.require(len(fields) < maxFields); more = s.next('}') {
		fields = append(fields, Field{s.name(), s.scalar()})
	}
	return fields
}

func (s *scanner) skip(depth int) {
	switch first := s.peek(); {
	case first != '{' && first != '[':
		s.scalar()
	case s.require(depth > 0):
		end := first + '}' - '{'
		for more := s.open(first, end); more; more = s.next(end) {
			if first == '{' {
				s.name()
			}
			s.skip(depth - 1)
		}
	}
}

func (s *scanner) number() int32 {
	n, err := strconv.ParseInt(s.scalar(), 10, 32)
	s.require(err == nil)
	return int32(n)
}

// inWord has the bytes of numbers, true, false and null.
var inWord = func() (set [256]bool) {
	for _, c := range "0123456789+-.Eaeflnrstu" {
		set[c] = true
	}
	return set
}()

// scalar returns the text of a string, a number or a boolean, and "" for null.
// Some clients do not quote the numbers among their fields.
func (s *scanner) scalar() string {
	if s.peek() == '"' {
		return s.quoted()
	}
	n := 0
	for n < len(s.rest) && inWord[s.rest[n]] {
		n++
	}
	word := s.rest[:n]
	s.rest = s.rest[n:]
	if !s.require(word != "") || word == "null" {
		return ""
	}
	return word
}

func (s *scanner) quoted() string {
	s.require(s.accept('"'))
	for i := range len(s.rest) {
		switch s.rest[i] {
		case '"':
			text := s.rest[:i]
			s.rest = s.rest[i+1:]
			return text
		case '\\':
			return s.escaped()
		}
	}
	s.require(false)
	return ""
}

func (s *scanner) escaped() string {
	text := make([]byte, 0, 256)
	for {
		i := 0
		for i < len(s.rest) && s.rest[i] != '"' && s.rest[i] != '\\' {
			i++
		}
		text, s.rest = append(text, s.rest[:i]...), s.rest[i:]
		if s.accept('"') || !s.require(len(s.rest) >= 2) {
			return string(text)
		}
		if rest, found := strings.CutPrefix(s.rest, `\u000`); found && rest != "" && rest[0]-'0' <= 9 { // as between properties
			text, s.rest = append(text, rest[0]-'0'), rest[1:]
		} else if simple := strings.IndexByte(`"\/bfnrt`, s.rest[1]); simple >= 0 {
			text, s.rest = append(text, "\"\\/\b\f\n\r\t"[simple]), s.rest[2:]
		} else {
			text = utf8.AppendRune(text, s.codePoint())
		}
	}
}

// codePoint reads \uXXXX, or two of them that make a surrogate pair.
func (s *scanner) codePoint() rune {
	const width = len(`\uXXXX`)
	unit := func() rune {
		if len(s.rest) >= width && s.rest[:2] == `\u` {
			if n, err := strconv.ParseUint(s.rest[2:width], 16, 16); err == nil {
				return rune(n)
			}
		}
		return -1
	}
	first := unit()
	if !s.require(first >= 0) {
		return 0
	}
	s.rest = s.rest[width:]
	if utf16.IsSurrogate(first) {
		if pair := utf16.DecodeRune(first, unit()); pair != utf8.RuneError {
			s.rest = s.rest[width:]
			return pair
		}
	}
	return first
}
