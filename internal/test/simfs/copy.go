package simfs

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
)

// Become gives d the contents of another disk, which must be idle. Unlike with Clone, what
// is not synced there is not synced here either. Files that are open keep their old contents.
func (d *Disk) Become(other *Disk) *Disk {
	copies := map[*node]*node{nil: nil}
	var copyOf func(*node) *node
	copyOf = func(n *node) *node {
		if twin, found := copies[n]; found {
			return twin
		}
		twin := &node{length: slices.Clone(n.length), cached: bytes.Clone(n.cached), durable: bytes.Clone(n.durable), dirty: maps.Clone(n.dirty)}
		copies[n] = twin
		for at, sectors := range n.dirty {
			twin.dirty[at] = append(versions[[]byte]{sector(twin.durable, at)}, sectors[1:]...)
		}
		twin.names = maps.Clone(n.names)
		for name, bound := range n.names {
			twin.names[name] = nil
			for _, version := range bound {
				twin.names[name] = append(twin.names[name], copyOf(version))
			}
		}
		return twin
	}
	other.mu.Lock()
	root := copyOf(other.root)
	other.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root = root
	return d
}

var digestSeed = maphash.MakeSeed()

// Digest stands for all that reads see, and all that a power cut may leave.
func (d *Disk) Digest() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maphash.Bytes(digestSeed, d.root.describe(nil))
}

func (n *node) describe(out []byte) []byte {
	if n == nil {
		return append(out, '-')
	}
	number := func(value uint64) { out = binary.AppendUvarint(out, value) }
	out = append(out, '(')
	for _, length := range n.length {
		number(uint64(length))
	}
	number(maphash.Bytes(digestSeed, n.cached))
	number(maphash.Bytes(digestSeed, n.durable))
	for _, at := range slices.Sorted(maps.Keys(n.dirty)) {
		number(uint64(at))
		for _, version := range n.dirty[at] {
			number(maphash.Bytes(digestSeed, version))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.names)) {
		out = append(append(out, name...), '/')
		for _, version := range n.names[name] {
			out = version.describe(out)
		}
	}
	return append(out, ')')
}
