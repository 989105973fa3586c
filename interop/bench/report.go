package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
)

// printTables prints the figures, and then the targets.
func printTables(w io.Writer, r *results) error {
	var cells bytes.Buffer
	cells.WriteString("ROW\tPEER\tMEDIAN\tUNIT\tMIN\tMAX\tSPREAD\tSILO BETTER BY\n")
	for _, result := range r.Rows {
		for _, s := range result.Peers {
			fmt.Fprintf(&cells, "%s\t%s\t%s\t%s\t%s\t%s\t%.0f%%\t%s%s\n", result.Row, s.Peer, figure(s.Median), result.Unit,
				figure(s.Min), figure(s.Max), 100*(s.Max-s.Min)/cmp.Or(s.Median, 1), times(s.Ratio), conditions(s))
		}
	}
	cells.WriteString("\nROW\tTARGET\tMEASURED\tOUTCOME\n")
	for _, result := range r.Rows {
		for _, v := range result.Verdicts {
			fmt.Fprintf(&cells, "%s\t%s\t%s\t%s%s\n", result.Row, v.Target, v.Measured, v.Outcome, conditions(result.Peers[0]))
		}
	}
	cells.WriteString("\nA ratio above 1 favours Silo, also for times and memory. The open rows leave out the launch of the process or JVM.\n")
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := cells.WriteTo(table); err != nil {
		return err
	}
	return table.Flush()
}

func conditions(s series) (text string) {
	if s.Rate > 0 {
		text += fmt.Sprintf(" (-rate %d)", s.Rate)
	}
	if s.Scale != 1 {
		text += fmt.Sprintf(" (-scale %g)", s.Scale)
	}
	return text
}

func figure(value float64) string {
	if value < 100 {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func times(ratio float64) string {
	if ratio == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2fx", ratio)
}
