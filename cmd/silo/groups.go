package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/store/lease"
)

type positionJSON struct {
	Group string `json:"group"`
	queueJSON
	NextOffset silo.QueueOffset `json:"nextOffset"`
	Lag        int64            `json:"lag"`
	Leased     int64            `json:"leased"`
	Retrying   int64            `json:"retrying"`
	Dead       int64            `json:"dead"`
}

func (a *app) groupsCommand() *cobra.Command {
	var group, topic string
	command := &cobra.Command{
		Use:   "groups DIR",
		Short: "Show how far each consumer group is behind",
		Long: `List each consumer group's next offset in each queue for which it has committed
one, and its lag: how many messages the queue holds from there on.

A running broker saves its groups' offsets every few seconds, so the lag shown
can be that much too high. "silo admin lag" asks the broker itself.

For a group that leases its messages, the lag leaves out those that it has
acknowledged. LEASED counts the jobs being worked on, RETRYING those that have
failed and will come again, and DEAD the dead letters not yet sent again.`,
		Example: `  silo groups ~/store
  silo groups ~/store --group billing --json`,
	}
	command.Flags().StringVarP(&group, "group", "g", "", "only this `GROUP`")
	command.Flags().StringVarP(&topic, "topic", "t", "", "only this `TOPIC`, and its retries")
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		return a.read(ctx, func(store *silo.Store) error {
			if err := brokenConfig(store.Recovery()); err != nil {
				return err
			}
			positions, err := store.Positions(ctx)
			if err != nil {
				return err
			}
			a.explainStaleOffsets()
			return a.printPositions(store, slices.DeleteFunc(positions, func(p silo.Position) bool {
				return group != "" && p.Group != group || topic != "" && p.Queue.Topic != topic && p.Queue.Topic != lease.RetryTopic(p.Group, topic)
			}))
		})
	})
}

func (a *app) printPositions(store *silo.Store, positions []silo.Position) error {
	if len(positions) == 0 && !a.json {
		a.note("no committed offsets")
	}
	columns := []display.Column{
		left("GROUP"), left("TOPIC"), right("QUEUE"), right("MIN OFFSET"), right("NEXT OFFSET"), right("MAX OFFSET"), right("LAG"),
	}
	if slices.ContainsFunc(positions, func(p silo.Position) bool { return p.Leased+p.Retrying+p.Dead > 0 }) {
		columns = append(columns, right("LEASED"), right("RETRYING"), right("DEAD"))
	}
	a.startTable(columns...)
	row := func(p silo.Position, cells ...string) error {
		return a.table.Row(append(cells, number(p.Lag), number(p.Leased), number(p.Retrying), number(p.Dead))[:len(columns)]...)
	}
	var rows int
	var total silo.Position // of the group so far
	for i, p := range positions {
		stored := silo.QueueRange{Queue: p.Queue, Range: store.Range(p.Queue)}
		if a.json {
			if err := a.printJSON(positionJSON{
				Group: p.Group, queueJSON: newQueueJSON(stored), NextOffset: p.Next, Lag: p.Lag, Leased: p.Leased, Retrying: p.Retrying, Dead: p.Dead,
			}); err != nil {
				return err
			}
			continue
		}
		err := row(p, p.Group, p.Queue.Topic, number(p.Queue.ID), number(stored.Min), number(p.Next), number(stored.Max))
		rows++
		total = silo.Position{Lag: total.Lag + p.Lag, Leased: total.Leased + p.Leased, Retrying: total.Retrying + p.Retrying, Dead: total.Dead + p.Dead}
		if i+1 == len(positions) || positions[i+1].Group != p.Group {
			if err == nil && rows > 1 {
				err = row(total, p.Group, "(total)", "", "", "", "")
			}
			rows, total = 0, silo.Position{}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
