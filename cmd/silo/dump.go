package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/browse"
	"github.com/silo/silo/internal/cli/jsonl"
)

func (a *app) dumpCommand() *cobra.Command {
	p := &messagePrinter{app: a, logOffsets: true, lines: jsonl.Printer{EndsTimers: true}}
	command := &cobra.Command{
		Use:   "dump DIR|FILE",
		Short: "Print every record of the commit log",
		Long: `Print every record in the order of the commit log, also those of prepared and
rolled-back transactions, and the store's own control records. Only the log is
read, so this works when the rest of the store is missing or wrong. FILE is one
file of commitlog/ or of silo/quarantine/.

Each damaged range is named on standard error. What follows it is still printed,
and the exit status is 3. Records that a running broker expires before they are
read are named there too, and leave the status at 0.`,
		Example: `  silo dump ~/store --json > rescued.jsonl
  silo dump ~/store/silo/quarantine/00000000000000702113.log --json | silo put ~/store --keep-timers`,
	}
	p.addFlags(command)
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		options, err := a.options(reading)
		if err != nil {
			return err
		}
		if !showsBar() {
			options.Progress = nil
		}
		expired := func(from silo.LogOffset) {
			a.note("log offset %d has expired; going on with the oldest record that is left", from)
		}
		for r, err := range browse.Dump(ctx, a.dir, options, expired) {
			if err == nil {
				err = p.print(r.Bytes())
			}
			if err = p.passDamage("", err); err != nil {
				return err
			}
		}
		if p.printed == 0 && !a.json {
			a.note("no records")
		}
		return p.outcome()
	})
}
