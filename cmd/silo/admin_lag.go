package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) lagCommand() *cobra.Command {
	var topic string
	var byQueue bool
	command := &cobra.Command{
		Use:   "lag [GROUP]",
		Short: "Show which groups are behind, and why",
		Long: `Show how far each group is behind in each topic. LAG counts the messages that it
has not handled, and AGE is that of the oldest. For a group that leases its messages,
LEASED counts those being worked on, and RETRYING those that will come again.`,
		Example: `  silo admin lag
  silo admin lag --topic orders --json
  silo admin lag billing --queues`,
	}
	command.Flags().StringVarP(&topic, "topic", "t", "", "only this `TOPIC`")
	command.Flags().BoolVar(&byQueue, "queues", false, "show GROUP's offset in each queue")
	return m.online(command, func(ctx context.Context, args []string) error {
		group := optional(args)
		if byQueue {
			return m.printOffsets(ctx, group, topic)
		}
		rows, err := gatherList(ctx, m, topic, api.ListLag, lagOf(group, topic))
		if err != nil {
			return err
		}
		return lagListing.print(m, rows)
	})
}

func lagOf(group, topic string) func(core.Listing) core.LagListing {
	return func(l core.Listing) core.LagListing { return core.LagListing{Listing: l, Group: group, Topic: topic} }
}

const noConsumption = "no offsets and no subscriptions"

var lagListing = listing[core.LagRow]{
	columns: []display.Column{left("GROUP"), left("TOPIC"), right("LAG"), right("AGE"), right("LEASED"), right("RETRYING"), right("OUT/S"), left("WHY")},
	cells: func(l core.LagRow) []string {
		return []string{l.Group, l.Topic, number(l.Lag), seconds(l.LagSeconds), number(l.Leased), number(l.Retrying), rate(l.GetRate), l.Why}
	},
	none: noConsumption, key: func(l core.LagRow) string { return l.Group + " " + l.Topic },
}

type offsetJSON struct {
	Group string `json:"group"`
	Topic string `json:"topic"`
	core.OffsetRow
}

func (m *adminApp) printOffsets(ctx context.Context, group, topic string) error {
	if group == "" {
		return usagef("--queues shows one group; name it, as in: silo admin lag billing --queues")
	}
	lists, err := gather(ctx, m, topic, func(b admin.Broker) (rows []offsetJSON, _ error) {
		topics, err := admin.All(ctx, m.client, b, api.ListLag, lagOf(group, topic))
		for _, t := range topics {
			queues, err := admin.All(ctx, m.client, b, api.ListOffsets, func(l core.Listing) core.OffsetListing {
				return core.OffsetListing{Listing: l, Group: group, Topic: t.Topic}
			})
			if err != nil {
				return nil, err
			}
			for _, q := range queues {
				rows = append(rows, offsetJSON{group, t.Topic, q})
			}
		}
		return rows, err
	})
	if err != nil {
		return err
	}
	return listing[offsetJSON]{
		columns: []display.Column{
			left("TOPIC"), right("QUEUE"), right("MIN OFFSET"), right("NEXT OFFSET"), right("MAX OFFSET"), right("LAG"), right("AGE"), right("LEASED"),
		},
		cells: func(o offsetJSON) []string {
			next := "-"
			if o.Committed {
				next = number(o.Next)
			}
			return []string{o.Topic, number(o.ID), number(o.Min), next, number(o.Max), number(o.Lag), seconds(o.LagSeconds), number(o.Leased)}
		},
		none: noConsumption, key: func(o offsetJSON) string { return o.Topic },
	}.print(m, flatten(lists))
}
