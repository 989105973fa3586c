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

func (m *adminApp) dlqCommand() *cobra.Command {
	return noun(&cobra.Command{Use: "dlq", Aliases: []string{"dead-letters"}, Short: "List, export and resend a group's dead letters"},
		m.dlqListCommand(), m.dlqExportCommand(), m.dlqResendCommand())
}

type deadLetterJSON struct {
	Group string `json:"group"`
	// Topic is the one that it has come from.
	Topic   string       `json:"topic"`
	Message core.Message `json:"message"`
}

// deadLetterFlags adds the flags that choose dead letters. The function returns the scan of a group's.
func (m *adminApp) deadLetterFlags(flags *pflag.FlagSet) (*selector, func(group string) scan[deadLetterJSON]) {
	choice := newSelector(flags).withTimes("given up")
	topic := flags.StringP("topic", "t", "", "only those that have come from this `TOPIC`")
	return choice, func(group string) scan[deadLetterJSON] {
		return scan[deadLetterJSON]{
			selector: choice,
			step: func(ctx context.Context, b admin.Broker, paging core.Paging) (letters []deadLetterJSON, _ core.Step, _ error) {
				list, err := admin.Call(ctx, m.client, b, api.ListDeadLetters, core.DeadLettersRequest{
					Group: group, Topic: *topic, Selection: choice.Selection, OldestFirst: true, Paging: paging,
				})
				for _, message := range list.Messages {
					letters = append(letters, deadLetterJSON{group, message.OriginalTopic(), message})
				}
				return letters, list.Step, err
			},
			message: func(d deadLetterJSON) core.Message { return d.Message },
			order:   func(d deadLetterJSON) int64 { return d.Message.StoreTimestamp },
		}
	}
}

func (m *adminApp) dlqListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list GROUP",
		Short: "List a group's dead letters",
		Long: `List a group's dead letters that have not been resent, oldest first. To see which
groups have some, run: silo admin group list --dead-letters

` + timeHelp,
		Example: `  silo admin dlq list billing
  silo admin dlq list billing --topic orders --since 2h --json`,
	}
	choice, lettersOf := m.deadLetterFlags(command.Flags())
	choice.withBodies()
	return m.online(command, func(ctx context.Context, args []string) error {
		return lettersOf(args[0]).print(ctx, m, listing[deadLetterJSON]{
			columns: []display.Column{left("ID"), left("TOPIC"), left("GIVEN UP")},
			cells: func(d deadLetterJSON) []string {
				return []string{d.Message.OffsetID, orDash(d.Topic), timestamp(d.Message.StoreTimestamp)}
			},
			none: "no dead letters",
		})
	})
}

func (m *adminApp) dlqExportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export GROUP",
		Short: "Print a group's dead letters as JSON Lines",
		Long: `Print a group's dead letters that have not been resent, as the JSON Lines that
"silo put" takes. They stay in the broker. If the export is incomplete, the exit
status is 1.

` + timeHelp,
		Example: `  silo admin dlq export billing > dead.jsonl
  silo admin dlq export billing --topic orders | silo put scratch`,
	}
	choice, lettersOf := m.deadLetterFlags(command.Flags())
	choice.withBodies()
	return m.online(command, func(ctx context.Context, args []string) error {
		m.json = true
		exported, err := lettersOf(args[0]).run(ctx, m, func(_ admin.Broker, d deadLetterJSON) error { return m.printJoined(d.Message) })
		if err == nil {
			m.note("exported %s", display.Count(exported, "dead letter"))
		}
		return err
	})
}

func (m *adminApp) dlqResendCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resend GROUP [ID...]",
		Short: "Give dead letters back to their group",
		Long: `Give dead letters back to their group, and to no other. Their attempts start again.
Name them by the IDs of "silo admin dlq list" or by their clients' ids (UNIQ_KEY),
choose them with the flags, or give --all. One that is resent leaves the list.

` + timeHelp,
		Example: `  silo admin dlq resend billing 7F00000100002A9F0000000000000457
  silo admin dlq resend billing --topic orders --since 2h
  silo admin dlq resend billing --all --yes`,
	}
	_, lettersOf := m.deadLetterFlags(command.Flags())
	all := command.Flags().Bool("all", false, "resend all of the group's dead letters")
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		return action[deadLetterJSON]{
			scan: lettersOf(args[0]), ids: args[1:], all: *all,
			noun: "dead letter", effect: "resend %s on %s, which the group then consumes again", done: "resent",
			apply: func(ctx context.Context, b admin.Broker, logOffsets []int64) (core.MessageOutcomes, error) {
				return admin.Call(ctx, m.client, b, api.ResendDeadLetters, core.ResendRequest{Group: args[0], LogOffsets: logOffsets})
			},
		}.run(ctx, m)
	})
}
