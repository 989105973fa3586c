package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) transactionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list",
		Short: "List the open transactions",
		Long: `List the transactions that are neither committed nor rolled back, oldest first.
ONLINE counts the producers of the group that the broker can send a check-back to.

` + timeHelp,
		Example: `  silo admin transaction list
  silo admin transaction list --topic orders --until 10m --json`,
	}
	var request core.TransactionsRequest
	choice := newSelector(command.Flags()).withTimes("prepared").withBodies()
	command.Flags().StringVarP(&request.Topic, "topic", "t", "", "only those that are bound for this `TOPIC`")
	command.Flags().StringVar(&request.ProducerGroup, "producer-group", "", "only those of this producer `GROUP`")
	m.online(command, func(ctx context.Context, _ []string) error {
		return scan[core.OpenTransaction]{
			selector: choice, topic: request.Topic,
			step: func(ctx context.Context, b admin.Broker, paging core.Paging) ([]core.OpenTransaction, core.Step, error) {
				next := request
				next.Selection, next.Paging = choice.Selection, paging
				list, err := admin.Call(ctx, m.client, b, api.ListTransactions, next)
				return list.Transactions, list.Step, err
			},
			message: func(t core.OpenTransaction) core.Message { return t.Message },
			order:   func(t core.OpenTransaction) int64 { return t.PreparedAt },
		}.print(ctx, m, transactionListing)
	})
	return noun(&cobra.Command{Use: "transaction", Aliases: []string{"transactions"}, Short: "List the open transactions"}, command)
}

var transactionListing = listing[core.OpenTransaction]{
	columns: []display.Column{left("ID"), left("TOPIC"), left("PRODUCER GROUP"), right("ONLINE"), right("AGE"), right("CHECK-BACKS")},
	cells: func(t core.OpenTransaction) []string {
		return []string{t.Message.OffsetID, t.Topic, t.ProducerGroup, number(t.Producers), seconds(t.AgeMillis / 1000), number(t.CheckBacks)}
	},
	none: "no open transactions",
}
