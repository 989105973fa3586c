package main

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) timerCommand() *cobra.Command {
	return noun(&cobra.Command{Use: "timer", Aliases: []string{"timers"}, Short: "List and recall the messages that wait for their time"},
		m.timerListCommand(), m.timerRecallCommand())
}

// timerFlags adds the flags that choose timers. The function returns their scan.
func (m *adminApp) timerFlags(flags *pflag.FlagSet) (*selector, func() scan[core.Timer]) {
	choice := newSelector(flags).withTimes("due")
	topic := flags.StringP("topic", "t", "", "only those that are bound for this `TOPIC`")
	return choice, func() scan[core.Timer] {
		return scan[core.Timer]{
			selector: choice, topic: *topic,
			step: func(ctx context.Context, b admin.Broker, paging core.Paging) ([]core.Timer, core.Step, error) {
				list, err := admin.Call(ctx, m.client, b, api.ListTimers, core.TimersRequest{Topic: *topic, Selection: choice.Selection, Paging: paging})
				return list.Timers, list.Step, err
			},
			message: func(t core.Timer) core.Message { return t.Message },
			order:   func(t core.Timer) int64 { return t.Message.DeliverAt },
		}
	}
}

func (m *adminApp) timerListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list",
		Short: "List the timed and delayed messages that wait",
		Long:  "List the timed and delayed messages that wait, soonest first.\n\n" + dueHelp,
		Example: `  silo admin timer list --count 20
  silo admin timer list --topic reminders --until 2h --json`,
	}
	choice, timers := m.timerFlags(command.Flags())
	choice.withBodies()
	return m.online(command, func(ctx context.Context, _ []string) error {
		return timers().print(ctx, m, listing[core.Timer]{
			columns: []display.Column{left("ID"), left("TOPIC"), left("DUE"), left("KIND")},
			cells: func(t core.Timer) []string {
				kind := "timer"
				if t.DelayLevel > 0 {
					kind = "level " + number(t.DelayLevel)
				}
				return []string{t.Message.OffsetID, t.Message.Topic, timestamp(t.Message.DeliverAt), kind}
			},
			none: "no waiting messages",
		})
	})
}

func (m *adminApp) timerRecallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "recall [ID...]",
		Short: "Recall timers, so that their messages are never delivered",
		Long: `Recall timers, so that their messages are never delivered. Name them by the IDs of
"silo admin timer list" or by their clients' ids (UNIQ_KEY), choose them with the
flags, or give --all. A message with a delay level, and a group's retry, can't be recalled.

` + dueHelp,
		Example: `  silo admin timer recall 7F00000100002A9F0000000000000457
  silo admin timer recall --topic reminders --key order-17`,
	}
	_, timers := m.timerFlags(command.Flags())
	all := command.Flags().Bool("all", false, "recall the timers of all topics")
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		return action[core.Timer]{
			scan: timers(), ids: args, all: *all, unfit: func(t core.Timer) bool { return !t.Recallable },
			noun: "timer", effect: "recall %s on %s, whose messages are then never delivered", done: "recalled",
			apply: func(ctx context.Context, b admin.Broker, logOffsets []int64) (core.MessageOutcomes, error) {
				return admin.Call(ctx, m.client, b, api.RecallTimers, core.RecallRequest{LogOffsets: logOffsets})
			},
		}.run(ctx, m)
	})
}
