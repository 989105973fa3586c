package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

// A followUp measures a row that goes on with the stores of a row of puts, whose round is load.
type followUp func(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load) error

var followUps = map[string]followUp{
	readRow:     reads{readRow, rocketmq.TouchBody}.measure,
	readCopyRow: reads{readCopyRow, rocketmq.CopyBody}.measure,
	readCRCRow:  reads{readCRCRow, rocketmq.CheckBody}.measure,
	queryRow:    measureQueries,
	latencyRow:  measureLatency,
}

// These do what the methods of [rocketmq.Store] with the same names do.
type (
	consumer interface {
		consume(ctx context.Context, load rocketmq.Load, passes int, use rocketmq.BodyUse) (time.Duration, error)
	}
	finder interface {
		find(ctx context.Context, load rocketmq.Load, among int) (time.Duration, error)
	}
	pacer interface {
		pace(ctx context.Context, load rocketmq.Load, perSecond int) (time.Duration, error)
	}
)

// ableTo returns the entrants whose stores are a T.
func ableTo[T any](entrants []*entrant) []*entrant {
	return slices.DeleteFunc(slices.Clone(entrants), func(e *entrant) bool {
		_, able := e.store.(T)
		return !able
	})
}

// warmTurns fills the stores to hold at least load.Messages, and takes turns after an untimed one.
func warmTurns(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load, measure func(*entrant) (float64, error)) ([]series, error) {
	for _, e := range entrants {
		for e.stored < load.Messages {
			if _, err := e.round(ctx, part(load, 0, min(load.Messages-e.stored, fillStep))); err != nil {
				return nil, fmt.Errorf("%s: %w", e.peer, err)
			}
		}
		if _, err := measure(e); err != nil {
			return nil, fmt.Errorf("%s: %w", e.peer, err)
		}
	}
	return takeTurns(ctx, b, entrants, measure)
}

// fillStep bounds the keys held in memory, and the time of one call to a JVM.
const fillStep = 1_000_000

// reads is a row of cached reads. All such rows walk through the same messages.
type reads struct {
	row string
	use rocketmq.BodyUse
}

func (r reads) measure(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load) error {
	const passes = 3
	sweep := batch * load.Queues
	span := part(load, 0, b.scaled(500, 1)*sweep)
	// Rounds end part of the way through the queues, so the last ones are shorter.
	fill := part(load, 0, span.Messages+(b.rounds+batch)*load.Queues)
	measured, err := warmTurns(ctx, b, ableTo[consumer](entrants), fill, func(e *entrant) (float64, error) {
		elapsed, err := e.store.(consumer).consume(ctx, span, passes, r.use)
		return perSecond(passes*span.Messages, elapsed), err
	})
	if err != nil {
		return err
	}
	return b.record(r.row, measured...)
}

func measureQueries(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load) error {
	among, queries := b.scaled(10_000_000, 1), b.scaled(200_000, 1)
	asked := map[*entrant]int{}
	measured, err := warmTurns(ctx, b, ableTo[finder](entrants), part(load, 0, among), func(e *entrant) (float64, error) {
		elapsed, err := e.store.(finder).find(ctx, part(load, asked[e], queries), among)
		asked[e] += queries
		return perSecond(queries, elapsed), err
	})
	if err != nil {
		return err
	}
	return b.record(queryRow, measured...)
}

func measureLatency(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load) error {
	rate, err := latencyRate(ctx, b, entrants, load)
	if err != nil {
		return err
	}
	if rate == 0 {
		log.Printf("%s: left out, since without RocketMQ it needs -rate", latencyRow)
		return nil
	}
	messages := b.scaled(3*rate, 1) // three seconds
	measured, err := warmTurns(ctx, b, ableTo[pacer](entrants), part(load, 0, 0), func(e *entrant) (float64, error) {
		took, err := e.store.(pacer).pace(ctx, part(load, e.stored, messages), rate)
		if err != nil {
			return 0, err
		}
		return took.Seconds() * 1e6, e.count(ctx, messages)
	})
	if err != nil {
		return err
	}
	for i := range measured {
		measured[i].Rate = rate
	}
	return b.record(latencyRow, measured...)
}

// latencyRate returns -rate, or else half of RocketMQ's maximum, or 0 if it does not run.
func latencyRate(ctx context.Context, b *bench, entrants []*entrant, load rocketmq.Load) (int, error) {
	i := slices.IndexFunc(entrants, func(e *entrant) bool { return e.peer == rocketMQPeer })
	if b.rate > 0 || i < 0 {
		return b.rate, nil
	}
	if s := b.results.find(baseRow, rocketMQPeer); s != nil {
		return int(s.Median / 2), nil
	}
	most, err := entrants[i].round(ctx, load)
	return int(most / 2), err
}
