package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
)

type queryFlags struct {
	messagePrinter
	topic, key   string
	since, until string
	limits       silo.QueryOptions
}

func (a *app) queryCommand() *cobra.Command {
	q := &queryFlags{messagePrinter: messagePrinter{app: a}}
	command := &cobra.Command{
		Use:   "query DIR --topic TOPIC --key KEY",
		Short: "Find messages by key",
		Long: `Print each message of a topic that has exactly this key, or has it as the id that
its client made (UNIQ_KEY). The oldest comes first.

` + timeHelp,
		Example: `  silo query data --topic orders --key order-17
  silo query data --topic orders --key order-17 --since 2026-01-31 --until 1h`,
	}
	flags := command.Flags()
	flags.StringVarP(&q.topic, "topic", "t", "", "the `TOPIC` to search")
	flags.StringVarP(&q.key, "key", "k", "", "the `KEY` to find")
	flags.StringVar(&q.since, "since", "", "only messages stored at or after this `TIME`")
	flags.StringVar(&q.until, "until", "", "only messages stored at or before this `TIME`")
	flags.IntVarP(&q.limits.MaxCount, "count", "n", 0, "only the newest `N`")
	q.addFlags(command)
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		if flags.Changed("count") && q.limits.MaxCount < 1 {
			return usagef("--count must be 1 or more")
		}
		if err := q.check(); err != nil {
			return err
		}
		return a.read(ctx, func(store *silo.Store) error { return q.run(ctx, store) })
	})
}

func (q *queryFlags) check() (err error) {
	if q.topic == "" || q.key == "" {
		return usagef("both --topic and --key are needed")
	}
	now := time.Now()
	if q.since != "" {
		if q.limits.Since, _, err = parseTime(q.since, now); err != nil {
			return usagef("--since %q: %w", q.since, err)
		}
	}
	if q.until != "" {
		if _, q.limits.Until, err = parseTime(q.until, now); err != nil {
			return usagef("--until %q: %w", q.until, err)
		}
		if q.limits.Until.Before(q.limits.Since) {
			return usagef("--since %s is later than --until %s", q.since, q.until)
		}
	}
	return checkTopic(q.topic)
}

func (q *queryFlags) run(ctx context.Context, store *silo.Store) error {
	found, queryErr := store.Query(ctx, q.topic, q.key, &q.limits)
	for _, r := range found {
		if err := q.print(r); err != nil {
			return err
		}
	}
	if err := q.passDamage("", queryErr); err != nil {
		return err
	}
	if len(found) == 0 && queryErr == nil && !q.json {
		q.note("no messages")
	}
	return q.outcome()
}
