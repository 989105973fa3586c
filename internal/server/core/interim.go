package core

import (
	"context"

	"github.com/silo/silo/internal/record"
)

func (c *Core) deadLetterCount(_ context.Context, group string) (int64, error) {
	held := c.store.Range(record.Queue{Topic: record.DeadPrefix + group})
	return held.Max - held.Min, nil
}
