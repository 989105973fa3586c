package console

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/silo/silo/internal/server/core"
)

// This file formats the bodies of messages.

// A page shows this much of a body.
const (
	shownTextBytes = 64 << 10
	shownHexBytes  = 8 << 10
)

// shownBody is the start of a body in one format.
type shownBody struct {
	Formats []string // those that suit it, the best first: JSON, Text, Hex
	Format  string
	Tokens  []token
	Size    int // of what the core has returned
	Cut     bool
}

// A token is a piece of text, and the class that colours it, or "".
type token struct{ Class, Text string }

// showBody formats a body as asked if that suits it, and otherwise as suits it best.
func showBody(m core.Message, format string) shownBody {
	text := bodyOf(m)
	b := shownBody{Formats: []string{"Hex"}, Size: len(text)}
	document := strings.TrimPrefix(text, "\ufeff")
	switch start := strings.TrimSpace(document) + " "; {
	case m.Body == nil:
	case !isReadable(text):
		b.Formats = []string{"Hex", "Text"}
	case (start[0] == '{' || start[0] == '[') && json.Valid([]byte(document)):
		b.Formats = []string{"JSON", "Text", "Hex"}
	default:
		b.Formats = []string{"Text", "Hex"}
	}
	b.Format = b.Formats[max(slices.Index(b.Formats, format), 0)]
	switch b.Format {
	case "JSON":
		b.Tokens, b.Cut = formatJSON(document)
	case "Text":
		b.Tokens, b.Cut = []token{{Text: startOf(text, shownTextBytes)}}, len(text) > shownTextBytes
	default:
		b.Tokens, b.Cut = []token{{Text: hex.Dump([]byte(text[:min(len(text), shownHexBytes)]))}}, len(text) > shownHexBytes
	}
	b.Cut = b.Cut || m.BodyCut
	return b
}

func bodyOf(m core.Message) string { return m.Text() + string(m.Binary) }

// isReadable is false for binary data that happens to be UTF-8, as many a Protocol Buffer is.
func isReadable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && !unicode.IsSpace(r) && r != '\x1b' })
}

// startOf returns up to n bytes of UTF-8, without half a character.
func startOf(text string, n int) string { return strings.ToValidUTF8(text[:min(len(text), n)], "") }

// preview returns the start of a body as one line.
func preview(m core.Message) token {
	text := bodyOf(m)
	if m.Body == nil && text != "" || !isReadable(text) {
		return token{"binary", fmt.Sprintf("% .32x", text)}
	}
	return token{Text: strings.Join(strings.Fields(text), " ")}
}

// formatJSON indents valid JSON, and changes nothing but the space between its tokens. It stops after
// shownTextBytes. json.Indent can't stop, and makes gigabytes of a small document that is deeply nested.
func formatJSON(text string) (tokens []token, cut bool) {
	const space = " \t\r\n"
	depth, room := 0, shownTextBytes
	newLine := func() string { return "\n" + strings.Repeat("  ", depth) }
	for text = strings.Trim(text, space); text != "" && room > 0; {
		t, size := token{Text: text[:1]}, 1
		switch rest := strings.TrimLeft(text[1:], space); text[0] {
		case '{', '[':
			if rest[0] == '}' || rest[0] == ']' {
				t.Text, size = t.Text+rest[:1], len(text)-len(rest)+1
				break
			}
			depth++
			t.Text += newLine()
		case '}', ']':
			depth--
			t.Text = newLine() + t.Text
		case ',':
			t.Text += newLine()
		case ':':
			t.Text += " "
		case '"':
			size = quotedSize(text)
			t = token{"string", text[:size]}
			if strings.HasPrefix(strings.TrimLeft(text[size:], space), ":") {
				t.Class = "key"
			}
		default:
			size = strings.IndexAny(text, ",]}"+space) // the document is an object or an array, so one follows
			t = token{"literal", text[:size]}
		}
		tokens, room = append(tokens, token{t.Class, startOf(t.Text, room)}), room-len(t.Text)
		text = strings.TrimLeft(text[size:], space)
	}
	return tokens, text != "" || room < 0
}

// quotedSize returns the length of the JSON string with which text starts.
func quotedSize(text string) int {
	end := 1
	for ; text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	return end + 1
}
