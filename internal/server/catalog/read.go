package catalog

import (
	"encoding/json"

	"github.com/silo/silo/internal/jsonfile"
)

// UnstatedQueues is how many queues RocketMQ gives a topic whose JSON does not say.
const UnstatedQueues = 16

func readTopic(name string, entry *jsonfile.Object) (Topic, error) {
	t := NewTopic(name, UnstatedQueues)
	err := entry.Decode(&t)
	return t, err
}

// readGroup never fails because of a group's order, retry policy or attributes. Earlier
// versions stored those as a client sent them, so a file may hold anything there.
func readGroup(name string, entry *jsonfile.Object) (Group, error) {
	g := NewGroup(name)
	if entry.Decode(&g) == nil {
		return g, nil
	}
	g = NewGroup(name)
	unchecked := struct {
		*Group
		Attributes  json.RawMessage `json:"attributes"`
		Ordered     json.RawMessage `json:"consumeMessageOrderly"`
		RetryPolicy json.RawMessage `json:"groupRetryPolicy"`
	}{Group: &g}
	if err := entry.Decode(&unchecked); err != nil {
		return g, err
	}
	readIfValid(unchecked.Attributes, &g.Attributes)
	readIfValid(unchecked.Ordered, &g.Ordered)
	readIfValid(unchecked.RetryPolicy, &g.RetryPolicy)
	return g, nil
}

// readIfValid converts a value as RocketMQ would, and leaves *into alone if that fails.
func readIfValid[T any](text json.RawMessage, into *T) {
	var member struct{ Value *T }
	object, err := jsonfile.Parse([]byte(`{"Value":` + string(text) + `}`))
	if err == nil {
		object, err = object.Conform(&member)
	}
	if err == nil && object.Decode(&member) == nil && member.Value != nil {
		*into = *member.Value
	}
}
