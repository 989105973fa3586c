package catalog

import (
	"fmt"
	"maps"
	"strings"

	"github.com/silo/silo/internal/fault"
)

// MessageType is the type of a message, or the type that a topic takes.
type MessageType string

// RocketMQ's message types. Only a topic can be Mixed, and it then takes every type.
// Silo refuses Lite, but a directory that it has taken over may have such a topic.
const (
	Normal      MessageType = "NORMAL"
	FIFO        MessageType = "FIFO"
	Delay       MessageType = "DELAY"
	Transaction MessageType = "TRANSACTION"
	Priority    MessageType = "PRIORITY"
	Lite        MessageType = "LITE"
	Mixed       MessageType = "MIXED"
)

const (
	// TypeAttribute is the attribute of a topic that holds its type.
	TypeAttribute = "message.type"
	// unspecified is a value of the attribute that RocketMQ accepts, and that names no type.
	unspecified = "UNSPECIFIED"
)

// typeNamed returns "" for an unknown name.
func typeNamed(name string) MessageType {
	switch t := MessageType(strings.ToUpper(strings.TrimSpace(name))); t {
	case Normal, FIFO, Delay, Transaction, Priority, Lite, Mixed:
		return t
	}
	return ""
}

// ParseType returns the type that a user has named for a topic, in any letter case.
func ParseType(name string) (MessageType, error) {
	switch t := typeNamed(name); t {
	case "":
		// It has no kind, because RocketMQ has no code for it.
		return "", fmt.Errorf("the message type %.40q is unknown; give NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY or MIXED", name)
	case Lite:
		return "", fault.New(fault.ErrUnsupported, "Silo does not support lite topics (the message type LITE); use a FIFO topic and message groups")
	default:
		return t, nil
	}
}

// Type returns the topic's attribute message.type, or "" if that names no type.
func (t Topic) Type() MessageType { return typeNamed(t.Attributes[TypeAttribute]) }

// WithType returns a copy of the topic that has the type.
func (t Topic) WithType(to MessageType) Topic {
	attributes := map[string]string{}
	maps.Copy(attributes, t.Attributes)
	attributes[TypeAttribute] = string(to)
	t.Attributes = attributes
	return t
}

// Takes reports whether a message's type agrees with the topic's. A topic without a type takes all.
func (t Topic) Takes(message MessageType) bool {
	own := t.Type()
	return own == "" || own == Mixed || own == message
}
