// Package jsonfile reads and writes the files under a store's config/.
//
// RocketMQ's dialect differs from JSON in its map keys: an integer key has no
// quotes, and a key may be a whole object. A file is shared with RocketMQ, so
// whatever is not edited is written back as it was read, apart from white space.
package jsonfile

import (
	"fmt"
	"slices"
	"strconv"
)

// Object is a JSON object that keeps its members in order; only Delete reorders them.
// The zero Object is empty, and a nil one reads as empty. It is not safe for concurrent edits.
type Object struct {
	members []member
	indexes map[string]int // each name's index in members
}

type member struct {
	name  string // what callers ask for: the key without quotes or escapes
	key   value  // how the key is written
	value value
}

// A value is an *Object, an array or a scalar.
type value interface {
	appendTo(out []byte, depth int) []byte
}

type array []value

// A scalar is a string, number, boolean or null, exactly as the file spells it.
type scalar string

// Keys returns the members' names in order. An integer key is in decimal.
func (o *Object) Keys() []string {
	if o == nil {
		return nil
	}
	names := make([]string, len(o.members))
	for i, m := range o.members {
		names[i] = m.name
	}
	return names
}

// Len returns the number of members.
func (o *Object) Len() int {
	if o == nil {
		return 0
	}
	return len(o.members)
}

// Object returns a member that can be edited in place, or nil if the member is
// absent or is not an object.
func (o *Object) Object(key string) *Object {
	child, _ := o.get(key).(*Object)
	return child
}

// Objects returns the objects in a member that is an array.
func (o *Object) Objects(key string) (objects []*Object) {
	items, _ := o.get(key).(array)
	for _, item := range items {
		if object, ok := item.(*Object); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// Child is like Object, but creates an empty object where Object would return nil.
func (o *Object) Child(key string) *Object {
	child := o.Object(key)
	if child == nil {
		child = new(Object)
		o.Set(key, child)
	}
	return child
}

// Int returns a member that is an integer of 64 bits at most.
func (o *Object) Int(key string) (int64, bool) {
	text, _ := o.get(key).(scalar)
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, false
	}
	return n, true
}

// String returns a member that is a string.
func (o *Object) String(key string) (string, bool) {
	text, _ := o.get(key).(scalar)
	if text == "" || text[0] != '"' {
		return "", false
	}
	return unquote(text), true
}

// Bool returns a member that is a boolean.
func (o *Object) Bool(key string) (is, ok bool) {
	text, _ := o.get(key).(scalar)
	return text == "true", text == "true" || text == "false"
}

// Set gives a member a value, which must be an int64, int, string, bool or
// *Object. A new member goes last; an old one keeps its place and its key's form.
func (o *Object) Set(key string, to any) {
	if i, ok := o.indexes[key]; ok {
		o.members[i].value = valueOf(to)
		return
	}
	o.put(member{name: key, key: quote(key), value: valueOf(to)})
}

// SetIndex is like Set for an integer key, which is written without quotes.
func (o *Object) SetIndex(key int, to any) {
	name := strconv.Itoa(key)
	o.put(member{name: name, key: scalar(name), value: valueOf(to)})
}

// Delete removes a member, if it is there. The last member takes its place, so
// the cost does not grow with the object.
func (o *Object) Delete(key string) {
	if o.get(key) == nil {
		return
	}
	at, last := o.indexes[key], len(o.members)-1
	o.members[at] = o.members[last]
	o.indexes[o.members[at].name] = at
	delete(o.indexes, key)
	o.members = slices.Delete(o.members, last, last+1)
}

// Has reports whether a member is there.
func (o *Object) Has(key string) bool { return o.get(key) != nil }

// Bytes returns the object's text, indented with tabs.
func (o *Object) Bytes() []byte {
	return append(o.appendTo(nil, 0), '\n')
}

func (o *Object) get(key string) value {
	if o == nil {
		return nil
	}
	if i, ok := o.indexes[key]; ok {
		return o.members[i].value
	}
	return nil
}

func (o *Object) put(m member) {
	if i, ok := o.indexes[m.name]; ok {
		o.members[i] = m
		return
	}
	if o.indexes == nil {
		o.indexes = make(map[string]int)
	}
	o.indexes[m.name] = len(o.members)
	o.members = append(o.members, m)
}

func valueOf(v any) value {
	switch v := v.(type) {
	case int64:
		return scalar(strconv.FormatInt(v, 10))
	case int:
		return scalar(strconv.Itoa(v))
	case string:
		return quote(v)
	case bool:
		return scalar(strconv.FormatBool(v))
	case *Object:
		return v
	}
	panic(fmt.Sprintf("jsonfile: a member can't hold a %T", v)) // a bug in the caller; no input can cause it
}
