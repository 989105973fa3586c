package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
)

// A result is one peer on one row. Rates are messages a second.
type result struct {
	Row      string            `json:"row"`
	Peer     string            `json:"peer"`
	Settings map[string]string `json:"settings"`
	Messages int               `json:"messagesPerRound"`
	Rates    []float64         `json:"rates"`
	Median   float64           `json:"median"`
	Min      float64           `json:"min"`
	Max      float64           `json:"max"`
	Ratio    float64           `json:"siloRatio,omitempty"`   // Silo's median over this one
	Fastest  bool              `json:"fastestPeer,omitempty"` // of those that are not Silo
}

// summarize works out the figures of one row from its rates.
func summarize(row []result) {
	var silo float64
	var fastest *result
	for i := range row {
		r := &row[i]
		rates := slices.Sorted(slices.Values(r.Rates))
		n := len(rates)
		r.Min, r.Median, r.Max = rates[0], (rates[(n-1)/2]+rates[n/2])/2, rates[n-1]
		if r.Peer == siloName {
			silo = r.Median
		} else if fastest == nil || r.Median > fastest.Median {
			fastest = r
		}
	}
	for i := range row {
		if r := &row[i]; r.Peer != siloName {
			r.Ratio, r.Fastest = silo/r.Median, r == fastest
		}
	}
}

func printTable(w io.Writer, results []result) error {
	var cells bytes.Buffer
	cells.WriteString("ROW\tPEER\tMESSAGES/S\tMIN\tMAX\tSPREAD\tSILO/PEER\n")
	for _, r := range results {
		ratio := ""
		if r.Ratio > 0 {
			ratio = fmt.Sprintf("%.2fx", r.Ratio)
		}
		if r.Fastest {
			ratio += " (fastest peer)"
		}
		fmt.Fprintf(&cells, "%s\t%s\t%.0f\t%.0f\t%.0f\t%.0f%%\t%s\n",
			r.Row, r.Peer, r.Median, r.Min, r.Max, 100*(r.Max-r.Min)/r.Median, ratio)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := cells.WriteTo(table); err != nil {
		return err
	}
	return table.Flush()
}

func writeJSON(path string, results []result) error {
	text, err := json.MarshalIndent(struct {
		Go       string   `json:"go"`
		Platform string   `json:"platform"`
		CPUs     int      `json:"cpus"`
		Results  []result `json:"results"`
	}{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, runtime.NumCPU(), results}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
