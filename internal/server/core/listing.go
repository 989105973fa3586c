package core

import (
	"maps"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
)

// The sizes of a [Page].
const (
	DefaultPageItems = 50
	MaxPageItems     = 1000
)

// Listing selects one page of a list.
type Listing struct {
	// Filter keeps the items whose name contains it, in any letter case.
	Filter string `json:"filter,omitempty"`
	// Sort is the JSON name of one of the item's fields. Each list has a default.
	Sort string `json:"sort,omitempty"`
	Desc bool   `json:"desc,omitempty"`
	// Offset is how many items to skip. A Limit of 0 means DefaultPageItems.
	Offset int `json:"offset,omitempty"`
	Limit  int `json:"limit,omitempty"`
}

// Page is a part of a list.
type Page[T any] struct {
	Items []T `json:"items"`
	// Total counts the items of all pages.
	Total int `json:"total"`
}

// columns says how a kind of item is filtered and sorted.
type columns[T any] struct {
	// name is what a filter is applied to.
	name func(*T) string
	// first is the column by which the items come sorted, and the default.
	first  string
	others map[string]func(a, b *T) int
}

// ranking is a list that is sorted by some of its columns. It never changes.
type ranking[T any] struct {
	columns[T]
	orders map[string][]*T
}

// rank sorts items, which are in the order of the first column, by the named columns too.
func (c columns[T]) rank(items []T, by ...string) ranking[T] {
	first := make([]*T, len(items))
	for i := range items {
		first[i] = &items[i]
	}
	r := ranking[T]{c, map[string][]*T{c.first: first}}
	for _, name := range by {
		if compare := c.others[name]; compare != nil {
			// People list the largest figures first, and expect equal ones to keep their order then.
			order := slices.Clone(first)
			slices.Reverse(order)
			slices.SortStableFunc(order, compare)
			r.orders[name] = order
		}
	}
	return r
}

// rankAll is rank for a list that serves many requests.
func (c columns[T]) rankAll(items []T) ranking[T] {
	return c.rank(items, slices.Collect(maps.Keys(c.others))...)
}

func (r ranking[T]) all() []*T { return r.orders[r.first] }

// page is for a list that serves one request.
func (c columns[T]) page(from Caller, items []T, l Listing) (Page[T], error) {
	return c.rank(items, l.Sort).page(from, l, func(*T) bool { return true })
}

// page returns a page of the items that visible accepts.
func (r ranking[T]) page(from Caller, l Listing, visible func(*T) bool) (Page[T], error) {
	if l.Sort == "" {
		l.Sort = r.first
	}
	if l.Limit == 0 {
		l.Limit = DefaultPageItems
	}
	order, sortable := r.orders[l.Sort]
	switch {
	case !sortable:
		return Page[T]{}, fault.Invalid("the list can't be sorted by %.40q; choose %s or %s", l.Sort, strings.Join(slices.Sorted(maps.Keys(r.others)), ", "), r.first)
	case l.Offset < 0 || l.Limit < 0 || l.Limit > MaxPageItems:
		return Page[T]{}, fault.Invalid("a page has a limit from 1 to %d, and an offset of 0 or more", MaxPageItems)
	}
	if err := from.reserveList(min(l.Limit, len(order))); err != nil {
		return Page[T]{}, err
	}
	items := slices.All(order)
	if l.Desc {
		items = slices.Backward(order)
	}
	page, filter := Page[T]{Items: []T{}}, strings.ToLower(strings.TrimSpace(l.Filter))
	for _, item := range items {
		if filter != "" && !strings.Contains(strings.ToLower(r.name(item)), filter) || !visible(item) {
			continue
		}
		if page.Total >= l.Offset && len(page.Items) < l.Limit {
			page.Items = append(page.Items, *item)
		}
		page.Total++
	}
	return page, nil
}
