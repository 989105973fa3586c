package console

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func shown(body, format string) (shownBody, string) {
	b := showBody(core.Message{Body: &body}, format)
	var text strings.Builder
	for _, t := range b.Tokens {
		text.WriteString(t.Text)
	}
	return b, text.String()
}

func FuzzJSONIsIndentedAsByTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{"b":1.10,"a":9007199254740993,"b":-0e+1}`, " [ {\r\n} , [\t] , [[null]] , true ] ", `{"a\"\\" : "\u0041,:{}[] \\","":"李"}`, "\ufeff{}", "\u00a0{}", `{"a":`, "7",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if b, text := shown(body, ""); b.Format == "JSON" && !b.Cut && utf8.ValidString(body) {
			var want bytes.Buffer
			st.Must(t, json.Indent(&want, []byte(strings.TrimPrefix(body, "\ufeff")), "", "  "))
			st.WantEqual(t, "the text", text, strings.TrimSpace(want.String()))
		}
	})
}

func TestABodyGetsTheFormatThatSuitsIt(t *testing.T) {
	for _, c := range []struct{ body, asked, want string }{
		{"\ufeff{\r\n}", "", "JSON"}, {`{"a":1}`, "Hex", "Hex"}, {`{"a":`, "JSON", "Text"}, {"42", "", "Text"}, {"", "", "Text"},
		{"\x08\x01\x12\x03tea", "", "Hex"}, {"\x08\x01\x12\x03tea", "Text", "Text"}, {"a\tb\r\n", "other", "Text"},
	} {
		b, _ := shown(c.body, c.asked)
		st.WantEqual(t, "the format of "+c.body, b.Format, c.want)
	}
}

func TestALongOrDeepBodyIsCutBetweenCharacters(t *testing.T) {
	for name, body := range map[string]string{
		"text":   strings.Repeat("李", shownTextBytes),
		"string": `["` + strings.Repeat("李", shownTextBytes) + `"]`,
		"deep":   strings.Repeat("[", 9000) + strings.Repeat("]", 9000),
	} {
		if b, text := shown(body, ""); !b.Cut || len(text) > shownTextBytes || len(text) < shownTextBytes-utf8.UTFMax || !utf8.ValidString(text) {
			t.Errorf("%s: %d bytes are shown, cut is %v, and they end in %q", name, len(text), b.Cut, text[len(text)-8:])
		}
	}
}
