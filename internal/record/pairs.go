package record

import (
	"slices"
	"strings"
)

// Pair is a property that is not encoded.
type Pair struct{ Name, Value string }

// Pairs holds a message's properties before they are encoded. They are sorted by name, so that equal
// messages give equal records, and no name repeats. A message has few, and a map would take longer to
// fill and to sort than the rest of a put takes.
//
// Set and Delete move the pairs in place. After either, a copy of the slice must no longer be used.
type Pairs []Pair

// PairsOf returns the pairs of a map.
func PairsOf(properties map[string]string) Pairs { return Pairs(nil).Refill(properties) }

// Refill is PairsOf, and reuses the storage of p.
func (p Pairs) Refill(properties map[string]string) Pairs {
	p = slices.Grow(p[:0], len(properties))
	for name, value := range properties {
		p = append(p, Pair{name, value})
	}
	return p.Sorted()
}

// Sorted puts pairs that were appended in order, in place. If a name repeats, its last value counts.
func (p Pairs) Sorted() Pairs {
	slices.SortStableFunc(p, func(a, b Pair) int { return strings.Compare(a.Name, b.Name) })
	kept := p[:0]
	for i, pair := range p {
		if i == len(p)-1 || p[i+1].Name != pair.Name {
			kept = append(kept, pair)
		}
	}
	return kept
}

// Map returns the pairs as a map.
func (p Pairs) Map() map[string]string {
	properties := make(map[string]string, len(p))
	for _, pair := range p {
		properties[pair.Name] = pair.Value
	}
	return properties
}

// Lookup returns a property's value.
func (p Pairs) Lookup(name string) (value string, found bool) {
	for i := range p {
		if p[i].Name == name {
			return p[i].Value, true
		}
	}
	return "", false
}

// Get returns a property's value, or "".
func (p Pairs) Get(name string) string {
	value, _ := p.Lookup(name)
	return value
}

// Set adds a property, or replaces its value.
func (p *Pairs) Set(name, value string) {
	i, found := slices.BinarySearchFunc(*p, name, func(pair Pair, name string) int { return strings.Compare(pair.Name, name) })
	if found {
		(*p)[i].Value = value
	} else {
		*p = slices.Insert(*p, i, Pair{name, value})
	}
}

// Delete removes the properties that have those names.
func (p *Pairs) Delete(names ...string) {
	p.DeleteFunc(func(name string) bool { return slices.Contains(names, name) })
}

// DeleteFunc removes the properties whose names omit selects.
func (p *Pairs) DeleteFunc(omit func(name string) bool) {
	*p = slices.DeleteFunc(*p, func(pair Pair) bool { return omit(pair.Name) })
}
