package lease

import (
	"slices"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/consumequeue"
)

// filter says which messages a receiver wants, and whether in order. The group skips the
// others for good.
type filter struct {
	tags       []string // sorted
	codes      []int64  // their hashes
	match      func(record.Properties) bool
	expression string // the text of match
	ordered    bool
}

func (f *filter) setOptions(o Options) {
	f.tags, f.ordered = o.Tags, o.Ordered
	for _, tag := range o.Tags {
		f.codes = append(f.codes, int64(record.Hash([]byte(tag))))
	}
}

func (f *filter) equal(other filter) bool {
	return f.ordered == other.ordered && f.expression == other.expression && slices.Equal(f.tags, other.tags)
}

// selects reports whether the filter turns any message down.
func (f *filter) selects() bool { return len(f.tags) > 0 || f.match != nil }

// mayPass reports whether an entry's message could have one of the tags, and so must be read.
func (f *filter) mayPass(entry consumequeue.Entry) bool {
	return len(f.codes) == 0 || slices.Contains(f.codes, entry.TagCode) || !entry.Present() || entry.Extended()
}

// wants reports whether a message of a cursor's queue is for the receiver. One that has been
// tried has passed a filter before. The caller holds the lock.
func (r *receiver) wants(c *cursor, message record.Record) bool {
	if c.id == retryQueue {
		return c.sub.owns(message)
	}
	_, tried := c.Tried[message.QueueOffset()]
	return tried || r.filter.passes(message.Properties())
}

func (f *filter) passes(p record.Properties) bool {
	if f.match != nil {
		return f.match(p)
	}
	return len(f.tags) == 0 || slices.Contains(f.tags, string(p.Get(record.PropertyTags)))
}
