package main

import (
	"cmp"
	"fmt"
	"strings"
)

type outcome string

const (
	met    outcome = "met"
	missed outcome = "missed"
	// open marks a target that lacks a figure, or whose figures measure different work.
	open outcome = "not judged"
)

// A verdict is the result of comparing a target with the figures.
type verdict struct {
	Target   string  `json:"target"`
	Measured string  `json:"measured"`
	Outcome  outcome `json:"outcome"`
}

// judge works out all ratios and verdicts.
func (r *results) judge() {
	for i := range r.Rows {
		result := &r.Rows[i]
		row := rows[rowIndex(result.Row)]
		for j := range result.Peers {
			s := &result.Peers[j]
			if s.Ratio = 0; s.Peer != siloPeer {
				s.Ratio = r.ratio(row, bound{peer: s.Peer})
			}
		}
		result.Verdicts = nil
		for _, t := range row.targets {
			result.Verdicts = append(result.Verdicts, r.verdict(row, t))
		}
	}
}

// ratio returns how many times better Silo is, or 0 if the results do not tell.
func (r *results) ratio(row row, b bound) float64 {
	own := r.find(row.name, siloPeer)
	if own == nil {
		return 0
	}
	theirs := b.fixed
	if s := r.find(cmp.Or(b.row, row.name), b.peer); s != nil && s.Scale == own.Scale && s.Rate == own.Rate {
		theirs = s.Median
		if b.best {
			theirs = s.best(row.unit)
		}
	}
	switch {
	case theirs <= 0 || own.Median <= 0:
		return 0
	case row.unit.lessIsBetter():
		return theirs / own.Median
	}
	return own.Median / theirs
}

func (r *results) verdict(row row, t target) verdict {
	var wanted, measured []string
	result := missed
	for _, b := range t {
		if own := r.find(row.name, siloPeer); b.none && own != nil {
			wanted, measured = append(wanted, "none"), append(measured, fmt.Sprint(own.Max))
			if own.Max == 0 {
				result = met
			}
			continue
		}
		other := strings.TrimSpace(b.peer + " " + b.row)
		if b.fixed > 0 {
			other = figure(b.fixed) + " " + string(row.unit)
		} else if b.best {
			other += "'s best"
		}
		ratio := r.ratio(row, b)
		wanted, measured = append(wanted, fmt.Sprintf("%.2gx %s", b.times, other)), append(measured, times(ratio))
		if ratio >= b.times {
			result = met
		} else if ratio == 0 && result != met {
			result = open
		}
	}
	return verdict{strings.Join(wanted, " or "), strings.Join(measured, ", "), result}
}
