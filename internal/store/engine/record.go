package engine

import (
	"strings"
	"time"

	"github.com/silo/silo/internal/record"
)

// MessageOf returns a stored message in a form that can be put again, without delay.
// It shares the record's body.
func MessageOf(r record.Record) Message {
	properties := record.PairsOf(PropertiesOf(r))
	properties.Delete(record.PropertyTags, record.PropertyKeys, record.PropertyDelay)
	return Message{
		Queue: r.Queue(), Body: r.Body(), Tag: string(r.Properties().Get(record.PropertyTags)), Keys: KeysOf(r), Properties: properties,
		Flag: r.Flag(), SysFlag: r.SysFlag(),
		BornTime: time.UnixMilli(r.BornTime()), BornHost: r.BornHost(),
		ReconsumeTimes: r.ReconsumeTimes(), PreparedOffset: r.PreparedOffset(),
	}
}

// PropertiesOf returns a record's properties, except for the hidden ones.
func PropertiesOf(r record.Record) map[string]string {
	properties := map[string]string{}
	for name, value := range r.Properties().All() {
		if !record.Hidden(string(name)) {
			properties[string(name)] = string(value)
		}
	}
	return properties
}

// KeysOf returns a record's keys.
func KeysOf(r record.Record) []string {
	keys := string(r.Properties().Get(record.PropertyKeys))
	if keys == "" {
		return nil
	}
	return strings.FieldsFunc(keys, func(c rune) bool { return c == ' ' })
}
