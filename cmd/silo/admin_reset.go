package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) resetCommand() *cobra.Command {
	var move core.Move
	var to string
	command := &cobra.Command{
		Use:   "reset GROUP --topic TOPIC --to start|end|TIME|OFFSET",
		Short: "Move a group's offsets, to repeat or skip messages",
		Long: `Move a group's offsets in a topic, on each master that has both. The group may be
online. An OFFSET belongs to one queue, so it needs --queue, and in a cluster --broker.

` + timeHelp,
		Example: `  silo admin reset billing --topic orders --to 2h --dry-run
  silo admin reset billing --topic orders --to "2026-01-31 14:05:00"
  silo admin reset billing --topic orders --queue 3 --to 1207
  silo admin reset billing --topic orders --to end --yes`,
	}
	flags := command.Flags()
	flags.StringVarP(&move.Topic, "topic", "t", "", "the `TOPIC` in which the offsets move")
	flags.StringVar(&to, "to", "", "where the group goes on: `start|end|TIME|OFFSET`")
	queue := flags.IntP("queue", "q", 0, "only the queue with this `ID`")
	flags.BoolVar(&move.DryRun, "dry-run", false, "report what would be done, and change nothing")
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		move.Group, move.QueueID = args[0], given(flags, "queue", queue)
		if move.Topic == "" || to == "" {
			return usagef("both --topic and --to are needed")
		} else if err := parseDestination(to, &move); err != nil {
			return usagef("--to %q is not start, end, an offset or a time: %w", to, err)
		}
		return m.reset(ctx, move)
	})
}

// digitsOfMillis is the length of Unix milliseconds from 2001 on, which no queue's offset reaches.
const digitsOfMillis = 13

func parseDestination(text string, move *core.Move) (err error) {
	text = strings.TrimSpace(text)
	switch word := core.Destination(strings.ToLower(text)); {
	case word == core.ToStart, word == core.ToEnd:
		move.To = word
	case isNumber(text) && len(text) < digitsOfMillis:
		move.To = core.ToOffset
		move.Offset, err = strconv.ParseInt(text, 10, 64)
	default:
		var at time.Time
		at, _, err = parseTime(text, time.Now())
		move.To, move.Millis = core.ToTime, at.UnixMilli()
	}
	return err
}

func (m *adminApp) reset(ctx context.Context, move core.Move) error {
	trial := move
	trial.DryRun = true
	plans, err := gatherCall(ctx, m, move.Topic, api.MoveOffsets, trial)
	if err != nil {
		return err
	} else if move.To == core.ToOffset && (len(plans) > 1 || m.failed) {
		return usagef("an offset belongs to a queue of one broker; choose that with --broker, or reset to a time")
	}
	var repeated, skipped int64
	for _, plan := range plans {
		repeated, skipped = repeated+plan.value.Repeated, skipped+plan.value.Skipped
		if plan.value.Warning != "" {
			m.note("%s: %s", plan.broker.Label(), plan.value.Warning)
		}
	}
	const effect = "reset the group %s in %s on %s, which repeats %s and skips %s"
	details := []any{move.Group, move.Topic, labels(brokersOf(plans)), display.Count(repeated, "message"), display.Count(skipped, "message")}
	if move.DryRun {
		err := m.printMoves(move, plans)
		m.note("nothing was changed; without --dry-run this would "+effect, details...)
		return err
	} else if err := m.confirm(ctx, effect, details...); err != nil {
		return err
	}
	return m.printMoves(move, callEach(ctx, m, brokersOf(plans), api.MoveOffsets, move))
}

type moveJSON struct {
	// Outcome is "reset", or "planned" in a dry run.
	Outcome string `json:"outcome"`
	Group   string `json:"group"`
	Topic   string `json:"topic"`
	core.MovedQueue
}

func (m *adminApp) printMoves(move core.Move, results []placed[core.Moved]) error {
	outcome := "reset"
	if move.DryRun {
		outcome = "planned"
	}
	var rows []placed[moveJSON]
	for _, result := range results {
		for _, q := range result.value.Queues {
			rows = append(rows, placed[moveJSON]{result.broker, moveJSON{outcome, move.Group, move.Topic, q}})
		}
	}
	return listing[moveJSON]{
		columns: []display.Column{right("QUEUE"), right("FROM"), right("TO"), right("REPEATED"), right("SKIPPED")},
		cells: func(q moveJSON) []string {
			return []string{number(q.ID), number(q.From), number(q.To), number(q.Repeated), number(q.Skipped)}
		},
	}.print(m, rows)
}
