package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
)

// Attribute changes are as RocketMQ's tools send them: "+name" maps to the attribute's new
// value, and "-name" removes it. Only what a change sets is checked, so an attribute that
// RocketMQ has stored and Silo does not support keeps nothing else from being changed.

const (
	priorityAttribute = "priority.factor"
	maxPriorityFactor = 100
	litePrefix        = "lite."
)

// ParseChanges reads attribute changes from a list such as +name=value,-name.
func ParseChanges(list string) (map[string]string, error) {
	changes := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		key, value, valued := strings.Cut(item, "=")
		if (item[0] != '+' || !valued) && (item[0] != '-' || valued) {
			return nil, badChange(item)
		}
		delete(changes, "+"+key[1:]) // the last change of a name counts
		changes[key] = value
	}
	return changes, nil
}

func badChange(change string) error {
	return fault.Invalid("the attribute %.80q must be +NAME=VALUE or -NAME", change)
}

// ChangedAttributes returns the topic's attributes as they are after the changes.
func (t Topic) ChangedAttributes(changes map[string]string) (map[string]string, error) {
	return changed(t.Attributes, changes, func(name, value string) (string, error) {
		if name != TypeAttribute || value == unspecified {
			return value, nil
		}
		to, err := ParseType(value)
		return string(to), err
	})
}

// ChangedAttributes returns the group's attributes as they are after the changes.
func (g Group) ChangedAttributes(changes map[string]string) (map[string]string, error) {
	return changed(g.Attributes, changes, func(name, value string) (string, error) {
		if name != priorityAttribute {
			return "", fault.New(fault.ErrUnsupported, "a group has no attribute %.80q; the only one is %s", name, priorityAttribute)
		}
		factor, ok := parseFactor(value)
		if !ok {
			// It has no kind, because RocketMQ has no code for it.
			return "", fmt.Errorf("the attribute %s is %.40q; give a percentage from 0 to %d", name, value, maxPriorityFactor)
		}
		return strconv.Itoa(factor), nil
	})
}

// changed applies changes to a copy of attributes. check returns a value as it is to be stored.
func changed(attributes, changes map[string]string, check func(name, value string) (string, error)) (map[string]string, error) {
	result := map[string]string{}
	maps.Copy(result, attributes)
	// Removals sort last. Apply them first, so that "-name,+name=value" sets the attribute.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(changes))) {
		switch {
		case len(key) < 2 || key[0] != '+' && key[0] != '-':
			return nil, badChange(key)
		case key[0] == '-':
			delete(result, key[1:])
		case strings.HasPrefix(key[1:], litePrefix):
			return nil, fault.New(fault.ErrUnsupported, "Silo does not support lite topics; leave the attribute %.80q out", key[1:])
		default:
			value, err := check(key[1:], changes[key])
			if err != nil {
				return nil, err
			}
			result[key[1:]] = value
		}
	}
	return result, nil
}

func parseFactor(text string) (int, bool) {
	factor, err := strconv.Atoi(strings.TrimSpace(text))
	return factor, err == nil && 0 <= factor && factor <= maxPriorityFactor
}

// PriorityFactor returns the percentage of the group's pops that take the highest priority first.
func (g Group) PriorityFactor() int {
	if text, set := g.Attributes[priorityAttribute]; set {
		if factor, ok := parseFactor(text); ok {
			return factor
		}
	}
	return maxPriorityFactor
}

// LiteTopic returns the lite topic to which RocketMQ has bound the group, or "".
func (g Group) LiteTopic() string { return g.Attributes[litePrefix+"bind.topic"] }
