package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
)

// results is the JSON file. All but the rounds' values and their conditions is
// worked out again when it is loaded.
type results struct {
	Machine machine     `json:"machine"`
	Rows    []rowResult `json:"rows"`
}

type machine struct {
	Go       string `json:"go"`
	Platform string `json:"platform"`
	CPUs     int    `json:"cpus"`
}

type rowResult struct {
	Row      string    `json:"row"`
	Unit     unit      `json:"unit"`
	Peers    []series  `json:"peers"`
	Verdicts []verdict `json:"targets"`
}

// A series is one peer's rounds of one row.
type series struct {
	Peer     string    `json:"peer"`
	Settings string    `json:"settings,omitempty"`
	Scale    float64   `json:"scale"`
	Rate     int       `json:"putsPerSecond,omitempty"` // where it is fixed
	Values   []float64 `json:"values"`
	Median   float64   `json:"median"`
	Min      float64   `json:"min"`
	Max      float64   `json:"max"`
	Ratio    float64   `json:"siloRatio,omitempty"` // how many times better Silo is
}

func (s *series) best(u unit) float64 {
	if u.lessIsBetter() {
		return s.Min
	}
	return s.Max
}

func newResults() *results {
	return &results{Machine: machine{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, runtime.NumCPU()}}
}

func median(values []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

// add replaces what the peer had in that row.
func (r *results) add(row string, s series) {
	s.Min, s.Median, s.Max = slices.Min(s.Values), median(s.Values), slices.Max(s.Values)
	i, found := slices.BinarySearchFunc(r.Rows, rowIndex(row), func(r rowResult, index int) int { return rowIndex(r.Row) - index })
	if !found {
		r.Rows = slices.Insert(r.Rows, i, rowResult{Row: row, Unit: rows[rowIndex(row)].unit})
	}
	switch old := r.find(row, s.Peer); {
	case old != nil:
		*old = s
	case s.Peer == siloPeer:
		r.Rows[i].Peers = slices.Insert(r.Rows[i].Peers, 0, s)
	default:
		r.Rows[i].Peers = append(r.Rows[i].Peers, s)
	}
	r.judge()
}

// find returns nil if the peer has not run the row.
func (r *results) find(row, peer string) *series {
	for _, result := range r.Rows {
		for i := range result.Peers {
			if result.Row == row && result.Peers[i].Peer == peer {
				return &result.Peers[i]
			}
		}
	}
	return nil
}

// save replaces the file in one step, so that an interrupted run leaves its finished rows.
func (r *results) save(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// loadResults merges files. For a peer in a row, the last that has it counts.
func loadResults(paths []string) (*results, error) {
	all := new(results)
	for i, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var saved results
		if err := json.Unmarshal(text, &saved); err != nil {
			return nil, fmt.Errorf("%s does not hold results: %w", path, err)
		}
		if i > 0 && saved.Machine != all.Machine {
			return nil, fmt.Errorf("%s is from %v and %s from %v: merge runs of one machine only", path, saved.Machine, paths[0], all.Machine)
		}
		all.Machine = saved.Machine
		for _, result := range saved.Rows {
			for _, s := range result.Peers {
				if rowIndex(result.Row) < 0 || len(s.Values) == 0 {
					return nil, fmt.Errorf("%s: the row %q is unknown or has no values; run it again", path, result.Row)
				}
				all.add(result.Row, s)
			}
		}
	}
	return all, nil
}
