package console

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/silo/silo/internal/server/core"
)

// A chart is drawn by the template "chart". Positions are percentages of the plot, from its top left corner.
type chart struct {
	Title          string
	Lines          []line // empty until there are two points
	XTicks, YTicks []tick
	Strips         []strip
}

type line struct {
	Name, Latest string
	Points, Area string // for SVG's polyline and polygon
}

type tick struct{ At, Label string }

// A strip is a part of the plot that shows its values under the pointer.
type strip struct{ X, Width, Text string }

const (
	maxStrips = 60
	maxXSteps = 3
	maxYSteps = 4
)

type series struct {
	name  string
	value func(core.Point) float64
}

// An axis knows which distances between its ticks look round, and how to write its values.
type axis struct {
	step         func(atLeast float64) float64
	label, value func(float64) string
}

var countAxis = axis{
	step: roundUp,
	label: func(v float64) string {
		return strings.ReplaceAll(humanize.SIWithDigits(v, 1, ""), " ", "")
	},
	value: func(v float64) string {
		if v == math.Trunc(v) {
			return humanize.Comma(int64(v))
		}
		return rate(v)
	},
}

// timeAxis is for seconds.
var timeAxis = axis{
	step: func(atLeast float64) float64 {
		const minute, hour, day = 60, 3600, 86400
		for _, step := range []float64{1, 2, 5, 10, minute, 2 * minute, 5 * minute, 10 * minute, hour, 2 * hour, 3 * hour, 6 * hour} {
			if step >= atLeast {
				return step
			}
		}
		return day * roundUp(atLeast/day)
	},
	label: secondsText, value: secondsText,
}

func secondsText(seconds float64) string { return span(time.Duration(seconds) * time.Second) }

// roundUp returns the first of 1, 2, 5, 10, 20 and so on that is at least n.
func roundUp(n float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= n {
			return factor * power
		}
	}
	return 10 * power
}

// A window is the history that a chart shows.
type window struct {
	points    []core.Point
	endMillis int64
	length    time.Duration
}

func (w window) x(p core.Point) float64 {
	return 100 - 100*float64(w.endMillis-p.Millis)/float64(w.length.Milliseconds())
}

func percent(n float64) string { return fmt.Sprintf("%.1f%%", n) }

func (w window) chart(title string, a axis, all ...series) chart {
	c, highest := chart{Title: title}, 0.0
	for _, s := range all {
		for _, p := range w.points {
			highest = max(highest, s.value(p))
		}
	}
	step := a.step(highest / maxYSteps)
	top := step * max(math.Ceil(highest/step), 1)
	for v := 0.0; v <= top; v += step {
		c.YTicks = append(c.YTicks, tick{percent(100 - 100*v/top), a.label(v)})
	}
	c.XTicks = []tick{{"100%", "now"}}
	apart := (w.length / maxXSteps).Round(time.Minute)
	for ago := apart; ago <= w.length; ago += apart {
		c.XTicks = append(c.XTicks, tick{percent(100 - 100*ago.Seconds()/w.length.Seconds()), "−" + span(ago)})
	}
	if len(w.points) < 2 {
		return c
	}
	first, last := w.points[0], w.points[len(w.points)-1]
	for _, s := range all {
		var points strings.Builder
		for _, p := range w.points {
			fmt.Fprintf(&points, "%.1f,%.1f ", w.x(p), 100-100*s.value(p)/top)
		}
		area := fmt.Sprintf("%s%.1f,100 %.1f,100", points.String(), w.x(last), w.x(first))
		c.Lines = append(c.Lines, line{s.name, a.value(s.value(last)), points.String(), area})
	}
	stride := (len(w.points) + maxStrips - 1) / maxStrips
	for i := len(w.points) - 1; i > 0; i -= stride {
		p, left := w.points[i], w.x(w.points[max(i-stride, 0)])
		text := timeText(p.Millis)
		for _, s := range all {
			text += "\n" + s.name + ": " + a.value(s.value(p))
		}
		c.Strips = append(c.Strips, strip{percent(left), percent(max(w.x(p)-left, 0)), text})
	}
	return c
}
