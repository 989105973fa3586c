// Package filter compiles the expressions by which consumers select messages: lists
// of tags, and SQL92 conditions on properties.
//
// SQL92 gives RocketMQ's results, also where those differ from standard SQL, so that a
// consumer gets the same messages from either broker. docs/filters.md lists the rules.
package filter

import (
	"errors"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
)

// The kinds of expression, as clients name them. An empty kind is Tag.
const (
	Tag   = "TAG"
	SQL92 = "SQL92"
)

// ErrBad is the kind of error for an expression that is malformed or exceeds a limit.
var ErrBad = errors.New("bad filter expression")

// maxTags bounds the cost of a list of tags for each message.
const maxTags = 1024

// Filter is a compiled expression. It is safe for concurrent use. A nil *Filter lets
// every message through.
type Filter struct {
	tags    []string
	match   func(record.Properties) bool
	ignored string
	bytes   int // roughly the memory that it holds
}

// Compile returns the filter for an expression, from a cache if it was compiled
// recently. The filter is nil if it is a list of tags that lets everything through.
func Compile(kind, expression string) (*Filter, error) {
	switch kind {
	case "", Tag:
		if trimmed := strings.TrimSpace(expression); trimmed == "" || trimmed == "*" {
			return nil, nil
		}
		return tagCache.get(expression, compileTags)
	case SQL92:
		return sqlCache.get(expression, compileSQL)
	}
	return nil, fault.New(ErrBad, "there are no filters of type %.20q; use %s or %s", kind, Tag, SQL92)
}

// Tags returns the tags that the filter lets through, sorted, or nil if it does not
// select by tags. The caller must not change them.
func (f *Filter) Tags() []string {
	if f == nil {
		return nil
	}
	return f.tags
}

// Match returns the function that reports whether an SQL92 filter lets a message
// through, or nil for any other filter.
func (f *Filter) Match() func(record.Properties) bool {
	if f == nil {
		return nil
	}
	return f.match
}

// Passes reports whether the filter lets a message with these properties through.
func (f *Filter) Passes(p record.Properties) bool {
	if match := f.Match(); match != nil {
		return match(p)
	}
	return f.Tags() == nil || slices.Contains(f.tags, string(p.Get(record.PropertyTags)))
}

// Ignored returns the end of an SQL92 expression that follows a complete condition, and
// so has no effect. It is "" unless the author has made a mistake.
func (f *Filter) Ignored() string {
	if f == nil {
		return ""
	}
	return f.ignored
}

func compileTags(expression string) (*Filter, error) {
	var tags []string
	for tag := range strings.SplitSeq(expression, "||") {
		if tag = strings.TrimSpace(tag); tag != "" && len(tags) <= maxTags {
			tags = append(tags, tag)
		}
	}
	if len(tags) == 0 || len(tags) > maxTags {
		return nil, fault.New(ErrBad, "the subscription %.80q must be * or name 1 to %d tags, separated by ||", expression, maxTags)
	}
	slices.Sort(tags)
	return &Filter{tags: slices.Clip(slices.Compact(tags)), bytes: len(tags) * stringBytes}, nil
}
