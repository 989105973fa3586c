package jsonl

import (
	"cmp"
	"fmt"
	"math"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
)

// Check finds the faults that can be seen without a store, so that no store is
// made for a message that it would refuse.
func Check(m silo.Message, maxBodyBytes int) error {
	if err := record.ValidateTopic(m.Queue.Topic); err != nil {
		return err
	}
	if m.Queue.ID < 0 || m.Queue.ID > math.MaxInt32 {
		return fmt.Errorf("the queue id is %d; it must be from 0 to %d", m.Queue.ID, math.MaxInt32)
	}
	if limit := cmp.Or(maxBodyBytes, defaultMaxBodyBytes); len(m.Body) > limit {
		return fmt.Errorf("the body has %d bytes, more than the %d that maxMessageSize allows", len(m.Body), limit)
	}
	var err error
	if m.Tag != "" {
		err = record.CheckTag(m.Tag)
	}
	for _, key := range m.Keys {
		err = cmp.Or(err, record.CheckKey(key))
	}
	for name, value := range m.Properties {
		err = cmp.Or(err, record.CheckProperty(name, value))
	}
	return err
}
