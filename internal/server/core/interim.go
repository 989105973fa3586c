package core

import (
	"context"

	"github.com/silo/silo/internal/record"
)

func (*rateSampler) topic(string) (put, got float64) { return 0, 0 }

func (s *rateSampler) group(name, _ string) float64 { return s.current().groupRates[name] }

func (c *Core) deadLetterCount(_ context.Context, group string) (int64, error) {
	held := c.store.Range(record.Queue{Topic: record.DeadPrefix + group})
	return held.Max - held.Min, nil
}
