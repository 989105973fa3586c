package main

import (
	"strings"
	"testing"
)

func TestTableComparesMedians(t *testing.T) {
	row := []result{
		{Row: "put", Peer: "slow", Rates: []float64{10, 500, 20}},
		{Row: "put", Peer: siloName, Rates: []float64{130, 90, 110, 70}},
		{Row: "put", Peer: "fast", Rates: []float64{200}},
	}
	summarize(row)
	var table strings.Builder
	if err := printTable(&table, row); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(table.String()), " ")
	want := "put slow 20 10 500 2450% 5.00x put silo 100 70 130 60% put fast 200 200 200 0% 0.50x (fastest peer)"
	if !strings.HasSuffix(got, want) {
		t.Errorf("table = %q, want it to end in %q", got, want)
	}
}
