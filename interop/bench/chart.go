package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart's layout, in pixels.
const (
	chartWidth, chartTop, chartBottom = 720, 56, 30
	plotLeft, plotRight               = 270, 650
	barPitch, barHeight               = 22, 14
)

// The colours of the bars above and below a ratio of 1.
const aheadColor, behindColor = "#2b7bba", "#e08a2e"

type bar struct {
	title string
	ratio float64
}

// bars has the rows that have a ratio to RocketMQ.
func bars(r *results) (all []bar) {
	for _, row := range rows {
		if ratio := r.ratio(row, bound{peer: rocketMQPeer}); ratio > 0 {
			all = append(all, bar{row.title, ratio})
		}
	}
	return all
}

// drawChart returns an SVG of bars that start from parity, on a logarithmic scale.
func drawChart(r *results) []byte {
	all := bars(r)
	low, high := 0.5, 10.0
	for _, b := range all {
		low, high = min(low, b.ratio), max(high, b.ratio)
	}
	x := func(ratio float64) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(ratio/low)/math.Log(high/low)
	}
	bottom := chartTop + barPitch*len(all)

	var svg bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	line(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">`, chartWidth, bottom+chartBottom)
	line(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	line(`<text x="12" y="22" font-size="15" font-weight="bold">Silo against RocketMQ: times better</text>`)
	line(`<text x="12" y="40" fill="#666">Ratios of medians, on a logarithmic scale. Silo is ahead where a bar is blue, and behind where it is orange.</text>`)
	for _, grid := range []float64{0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000} {
		if grid >= low && grid <= high {
			line(`<path d="M%.1f %dV%d" stroke="#ddd"/>`, x(grid), chartTop, bottom)
			line(`<text x="%.1f" y="%d" text-anchor="middle" fill="#666">%g×</text>`, x(grid), bottom+16, grid)
		}
	}
	for i, b := range all {
		top := chartTop + barPitch*i + (barPitch-barHeight)/2
		baseline := top + barHeight - 3
		color := aheadColor
		if b.ratio < 1 {
			color = behindColor
		}
		line(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-10, baseline, html.EscapeString(b.title))
		line(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, min(x(1), x(b.ratio)), top, math.Abs(x(b.ratio)-x(1)), barHeight, color)
		line(`<text x="%d" y="%d" text-anchor="end">%.2f×</text>`, chartWidth-12, baseline, b.ratio)
	}
	line(`</svg>`)
	return svg.Bytes()
}
