package console

import (
	"bytes"
	"fmt"
	"html/template"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// functions is what templates may call. Those for figures take any type of integer.
var functions = template.FuncMap{
	"args":       namedArguments,
	"options":    options,
	"number":     func(n any) string { return humanize.Comma(integer(n)) },
	"count":      count,
	"bytes":      func(n any) string { return humanize.IBytes(uint64(max(integer(n), 0))) },
	"rate":       rate,
	"span":       func(millis any) string { return span(time.Duration(integer(millis)) * time.Millisecond) },
	"seconds":    func(n any) string { return span(time.Duration(integer(n)) * time.Second) },
	"time":       timeText,
	"relative":   relative,
	"zone":       func() string { return time.Now().Format("MST") },
	"topicURL":   topicURL,
	"groupURL":   groupURL,
	"offsetsURL": offsetsURL,
	"waitingURL": waitingURL,
	"link":       link,

	"messageURL": messageURL,
	"exactTime":  func(millis int64) string { return time.UnixMilli(millis).Format("2006-01-02 15:04:05.000 MST") },
	"preview":    preview,
	"pick":       pickOf,
}

// namedArguments makes a component's argument from pairs of a name and a value.
func namedArguments(pairs ...any) map[string]any {
	named := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		named[pairs[i].(string)] = pairs[i+1]
	}
	return named
}

type option struct{ Value, Label string }

// options makes the choices of a select from pairs of a value and a label.
func options(pairs ...string) (all []option) {
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, option{pair[0], pair[1]})
	}
	return all
}

func integer(n any) int64 {
	return reflect.Indirect(reflect.ValueOf(n)).Convert(reflect.TypeFor[int64]()).Int()
}

// count formats a number of things, such as "1,024 messages".
func count(n any, thing string) string {
	if integer(n) != 1 {
		thing += "s"
	}
	return humanize.Comma(integer(n)) + " " + thing
}

// rate formats a number a second, and never rounds a trickle to 0.
func rate(perSecond float64) string {
	switch {
	case perSecond == 0 || perSecond >= 10:
		return humanize.Comma(int64(perSecond + 0.5))
	case perSecond < 0.1:
		return "<0.1"
	}
	return strconv.FormatFloat(perSecond, 'f', 1, 64)
}

// span formats a duration in its two largest units, such as "3 h 20 min".
func span(d time.Duration) string {
	const day = 24 * time.Hour
	large, small := fmt.Sprintf("%d d", d/day), fmt.Sprintf(" %d h", d%day/time.Hour)
	switch {
	case d > 0 && d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		large, small = fmt.Sprintf("%d min", d/time.Minute), fmt.Sprintf(" %d s", d%time.Minute/time.Second)
	case d < day:
		large, small = fmt.Sprintf("%d h", d/time.Hour), fmt.Sprintf(" %d min", d%time.Hour/time.Minute)
	}
	if strings.HasPrefix(small, " 0") {
		return large
	}
	return large + small
}

// timeText formats Unix milliseconds in the broker's zone.
func timeText(millis int64) string { return time.UnixMilli(millis).Format("2006-01-02 15:04:05 MST") }

// relative formats Unix milliseconds as "3 min ago" or "in 3 min".
func relative(millis int64) string {
	switch since := time.Since(time.UnixMilli(millis)).Truncate(time.Second); {
	case since > 0:
		return span(since) + " ago"
	case since < 0:
		return "in " + span(-since)
	}
	return "just now"
}

func topicURL(name string) string { return "/topics/" + url.PathEscape(name) }
func groupURL(name string) string { return "/groups/" + url.PathEscape(name) }

func offsetsURL(group, topic string) string { return groupURL(group) + topicURL(topic) }

// link returns a path with a query, from pairs of a name and a value. It leaves empty values out.
func link(path string, pairs ...any) string { return linkFrom(path, nil, pairs...) }

// linkFrom is link for a query that keeps the other fields of an earlier one.
func linkFrom(path string, earlier url.Values, pairs ...any) string {
	query := url.Values{}
	for name, values := range earlier {
		query[name] = values
	}
	for name, value := range namedArguments(pairs...) {
		query.Set(name, fmt.Sprint(value))
	}
	for name := range query {
		if query.Get(name) == "" {
			query.Del(name)
		}
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

// sentence returns an error's text with a full stop. It starts with a capital only if its first
// word is surely English, since it may be a name, in which letter case matters.
func sentence(err error) string {
	text := strings.TrimSuffix(err.Error(), ".") + "."
	switch first, _, _ := strings.Cut(text, " "); first {
	case "the", "this", "that", "there", "a", "an", "no", "too", "give", "choose", "only", "other", "signing":
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}

// revealControls replaces the characters that would hide or reorder a page's text with escapes such
// as \u202e, and likewise bytes that are not UTF-8. Working on the whole page means that no template
// can forget it. Tags and text areas stay as they are, because their values are sent back. It relies on
// html/template, which has escaped every angle bracket that is not markup.
func revealControls(page []byte) []byte {
	out := make([]byte, 0, len(page))
	for len(page) > 0 {
		r, size := utf8.DecodeRune(page)
		switch {
		case bytes.HasPrefix(page, []byte("<textarea")):
			size = max(bytes.Index(page, []byte("</textarea")), 1)
		case r == '<':
			size = max(bytes.IndexByte(page, '>'), 1)
		case r == '\n' || r == '\t':
		case r == utf8.RuneError && size == 1, unicode.IsControl(r), r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			out, page = append(out, strings.Trim(strconv.Quote(string(page[:size])), `"`)...), page[size:]
			continue
		}
		out, page = append(out, page[:size]...), page[size:]
	}
	return out
}
