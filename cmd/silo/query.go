package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/engine"
)

type queryFlags struct {
	messagePrinter
	since, until string
	waiting      bool
	search       engine.Search
}

func (a *app) queryCommand() *cobra.Command {
	q := &queryFlags{messagePrinter: messagePrinter{app: a}}
	command := &cobra.Command{
		Use:   "query DIR --topic TOPIC --key KEY",
		Short: "Find messages by key",
		Long: `Print each message of a topic that has exactly this key, or has it as the id that
its client made (UNIQ_KEY). The oldest comes first.

With --waiting, search the timed and delayed messages that have not been delivered
to the topic yet, and print their due times too.

` + timeHelp,
		Example: `  silo query data --topic orders --key order-17
  silo query data --topic orders --key order-17 --since 2026-01-31 --until 1h
  silo query data --topic orders --key order-17 --waiting`,
	}
	flags := command.Flags()
	flags.StringVarP(&q.search.Topic, "topic", "t", "", "the `TOPIC` to search")
	flags.StringVarP(&q.search.Key, "key", "k", "", "the `KEY` to find")
	flags.StringVar(&q.since, "since", "", "only messages stored at or after this `TIME`")
	flags.StringVar(&q.until, "until", "", "only messages stored at or before this `TIME`")
	flags.IntVarP(&q.search.MaxCount, "count", "n", 0, "only the newest `N`")
	flags.BoolVar(&q.waiting, "waiting", false, "search the timed and delayed messages that wait")
	q.addFlags(command)
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		if flags.Changed("count") && q.search.MaxCount < 1 {
			return usagef("--count must be 1 or more")
		}
		if err := q.check(); err != nil {
			return err
		}
		return a.read(ctx, func(store *silo.Store) error {
			if q.waiting {
				return q.runWaiting(ctx, store)
			}
			return q.run(ctx, engine.Of(store))
		})
	})
}

func (q *queryFlags) check() (err error) {
	if q.search.Topic == "" || q.search.Key == "" {
		return usagef("both --topic and --key are needed")
	}
	now := time.Now()
	if q.since != "" {
		if q.search.Since, _, err = parseTime(q.since, now); err != nil {
			return usagef("--since %q: %w", q.since, err)
		}
	}
	if q.until != "" {
		if _, q.search.Until, err = parseTime(q.until, now); err != nil {
			return usagef("--until %q: %w", q.until, err)
		}
		if q.search.Until.Before(q.search.Since) {
			return usagef("--since %s is later than --until %s", q.since, q.until)
		}
	}
	return checkTopic(q.search.Topic)
}

// runWaiting prints in log order, which Waiting does not yield. It reads each message a
// second time, so that it holds only one.
func (q *queryFlags) runWaiting(ctx context.Context, store *silo.Store) error {
	var found []silo.Waiting
	if err := q.eachWaiting(ctx, store, silo.WaitingOptions{Topic: q.search.Topic, Key: q.search.Key}, func(w silo.Waiting) error {
		if stored := w.StoreTime(); !stored.Before(q.search.Since) && (q.until == "" || !stored.After(q.search.Until)) {
			w.Record = silo.Record{LogOffset: w.LogOffset}
			found = append(found, w)
		}
		return nil
	}); err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b silo.Waiting) int { return cmp.Compare(a.LogOffset, b.LogOffset) })
	if q.search.MaxCount > 0 {
		found = found[max(len(found)-q.search.MaxCount, 0):]
	}
	for _, w := range found {
		r, err := store.Lookup(ctx, w.LogOffset)
		if errors.Is(err, silo.ErrExpired) { // under a running broker
			q.note("the message at log offset %d has expired since it was found", w.LogOffset)
			continue
		} else if err != nil {
			return err
		}
		w.Record = r
		if err := q.printWaiting(w); err != nil {
			return err
		}
	}
	if len(found) == 0 && !q.damaged && !q.json {
		q.note("no waiting messages")
	}
	return q.outcome()
}

// run holds one message at a time, however many have the key.
func (q *queryFlags) run(ctx context.Context, e *engine.Engine) error {
	found, queryErr := e.Find(ctx, q.search)
	for _, span := range found {
		var r record.Record
		err := e.Lend(span, func(lent record.Record) { r = bytes.Clone(lent) })
		if errors.Is(err, silo.ErrExpired) { // under a running broker
			q.note("the message at log offset %d has expired since it was found", span.From)
			continue
		} else if err := cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		if err := q.print(r); err != nil {
			return err
		}
	}
	if damage, ok := errors.AsType[*fault.Corruption](queryErr); ok {
		queryErr = (*silo.CorruptionError)(damage)
	}
	if err := q.passDamage("", queryErr); err != nil {
		return err
	}
	if len(found) == 0 && queryErr == nil && !q.json {
		q.note("no messages")
	}
	return q.outcome()
}
