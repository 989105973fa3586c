package console

import (
	"cmp"
	"math"
	"net/url"

	"github.com/silo/silo/internal/server/core"
)

const pageSize = 50

// list is the part of a table that a URL asks for, by its fields q, sort, order and offset.
// The components "filter", "column" and "pager" make the links to other parts.
type list struct {
	core.Listing
	Total int // the handler sets it from the core's answer

	prefix string // of its fields
	path   string
	query  url.Values
}

// list reads the URL's listing. sort and descending apply if it names no order.
func (r *request) list(sort string, descending bool) (*list, error) {
	return r.listWithPrefix("", sort, descending)
}

// listWithPrefix is for a page's second list, whose fields need other names.
func (r *request) listWithPrefix(prefix, sort string, descending bool) (*list, error) {
	offset, err := r.number(prefix+"offset", 0)
	if r.text(prefix+"sort") != "" {
		descending = r.text(prefix+"order") == "desc"
	}
	return &list{prefix: prefix, path: r.URL.EscapedPath(), query: r.URL.Query(), Listing: core.Listing{
		Filter: r.text(prefix + "q"), Sort: cmp.Or(r.text(prefix+"sort"), sort), Desc: descending, Offset: int(min(offset, math.MaxInt32)), Limit: pageSize,
	}}, err
}

// With returns the URL of the list's first page, with some fields changed.
func (l *list) With(pairs ...any) string {
	return linkFrom(l.path, l.query, append([]any{l.prefix + "offset", ""}, pairs...)...)
}

// FilterName returns the name of the filter's field.
func (l *list) FilterName() string { return l.prefix + "q" }

// Kept returns the fields that a new filter keeps.
func (l *list) Kept() url.Values {
	kept := url.Values{}
	for name, values := range l.query {
		if name != l.FilterName() && name != l.prefix+"offset" {
			kept[name] = values
		}
	}
	return kept
}

type column struct {
	Label, URL, Order string // Order is a value of aria-sort, or ""
	Figure            bool
}

// Column returns the heading of a column of text, which sorts from A at first.
func (l *list) Column(sort, label string) column { return l.column(sort, label, false) }

// Figure returns the heading of a column of figures, which sorts from the largest at first.
func (l *list) Figure(sort, label string) column { return l.column(sort, label, true) }

func (l *list) column(sort, label string, figure bool) column {
	c, descending := column{Label: label, Figure: figure}, figure
	if l.Sort == sort {
		c.Order, descending = "ascending", !l.Desc
		if l.Desc {
			c.Order = "descending"
		}
	}
	order := ""
	if descending {
		order = "desc"
	}
	c.URL = l.With(l.prefix+"sort", sort, l.prefix+"order", order)
	return c
}

// First and Last count the page's rows from 1. First is the larger if the page is beyond the list's end.
func (l *list) First() int { return l.Offset + 1 }
func (l *list) Last() int  { return min(l.Offset+l.Limit, l.Total) }

// Previous returns the URL of the page before, or "".
func (l *list) Previous() string {
	if l.Offset == 0 {
		return ""
	}
	return l.With(l.prefix+"offset", max(min(l.Offset, l.Total)-l.Limit, 0))
}

// Next returns the URL of the page after, or "".
func (l *list) Next() string {
	if l.Last() >= l.Total {
		return ""
	}
	return l.With(l.prefix+"offset", l.Last())
}
