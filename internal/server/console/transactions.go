package console

import "github.com/silo/silo/internal/server/core"

func showTransactions(r *request) error {
	return r.showScan(r.newScan("transactions", func(selection core.Selection, paging core.Paging) (batch, error) {
		list, err := r.core.ListTransactions(r.ctx, r.from, core.TransactionsRequest{
			Topic: r.text("topic"), ProducerGroup: r.text("producers"), Selection: selection, Paging: paging,
		})
		b := batch{Step: list.Step, Total: new(int64(list.Total))}
		for _, t := range list.Transactions {
			b.Rows = append(b.Rows, scanRow{Message: t.Message, Transaction: &t, MaxCheckBacks: list.MaxCheckBacks})
		}
		return b, err
	}), "Transactions")
}
