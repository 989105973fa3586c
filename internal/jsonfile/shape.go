package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// A shape is what a file must hold beyond sound syntax: one table, whose entries
// have the types that its readers expect.
type shape struct {
	table string
	noun  string              // for an entry
	entry func(*Object) error // nil if the entries are offsets
}

// shapes has every JSON file that RocketMQ or Silo keeps under config/, by name.
// Those that Silo only looks into, or leaves alone, need nothing but their syntax.
var shapes = map[string]shape{
	"topics.json":            {table: "topicConfigTable", noun: "topic", entry: decodes[topicTypes]},
	"subscriptionGroup.json": {table: "subscriptionGroupTable", noun: "group", entry: decodes[groupTypes]},
	"consumerOffset.json":    {table: "offsetTable", noun: "topic and group", entry: checkOffsets},
	"delayOffset.json":       {table: "offsetTable"},
	"kvConfig.json":          {table: "configTable", noun: "namespace", entry: decodes[map[string]string]},

	"consumerFilter.json": {}, "consumerOrderInfo.json": {}, "lmqConsumerOffset.json": {}, "messageRequestMode.json": {},
	"topicQueueMapping.json": {}, "timermetrics": {}, "transactionMetrics": {},
}

// Names returns the JSON files that a broker keeps under config/, in order.
func Names() []string { return slices.Sorted(maps.Keys(shapes)) }

// The members that the broker reads. encoding/json matches names whatever their case.
type (
	topicTypes struct {
		Attributes                                        map[string]string
		Order                                             bool
		Perm, ReadQueueNums, WriteQueueNums, TopicSysFlag int
		TopicFilterType, TopicName                        string
	}
	groupTypes struct {
		BrokerID, WhichBrokerWhenConsumeSlowly                                                      int64
		ConsumeBroadcastEnable, ConsumeEnable, ConsumeFromMinEnable, NotifyConsumerIDsChangedEnable bool
		GroupName                                                                                   string
		RetryMaxTimes, RetryQueueNums                                                               int
	}
	versionTypes struct{ Counter, StateVersion, Timestamp int64 }
)

func (s shape) check(document *Object) error {
	const versionMember = "dataVersion"
	if s.table == "" {
		return nil
	}
	if err := decodes[versionTypes](document.Object(versionMember)); err != nil {
		return fmt.Errorf("%s: %w", versionMember, err)
	}
	table := document.Object(s.table)
	switch {
	case table == nil && document.get(s.table) != nil:
		return fmt.Errorf("%s is not an object", s.table)
	case table == nil && document.Len() > 0 && document.get(versionMember) == nil:
		return fmt.Errorf("it has no %s", s.table)
	case s.entry == nil:
		return checkOffsets(table)
	}
	for _, name := range table.Keys() {
		entry := table.Object(name)
		if entry == nil {
			return fmt.Errorf("%s %.255s is not an object", s.noun, name)
		}
		if err := s.entry(entry); err != nil {
			return fmt.Errorf("%s %.255s: %w", s.noun, name, err)
		}
	}
	return nil
}

func decodes[T any](o *Object) error {
	err := o.Decode(new(T))
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("the member %.255q can't be a JSON %.40s", wrong.Field, wrong.Value)
	}
	return err
}

// checkOffsets is for a table from queue ids or delay levels to offsets.
func checkOffsets(table *Object) error {
	for _, key := range table.Keys() {
		if _, err := strconv.Atoi(key); err != nil {
			return fmt.Errorf("the key %.255q is not a number", key)
		}
		if _, ok := table.Int(key); !ok {
			return fmt.Errorf("the offset of %s is not a whole number", key)
		}
	}
	return nil
}
