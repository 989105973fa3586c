package console

import (
	"errors"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
)

// chartMinutes is how far the charts can reach back.
var chartMinutes = []int64{5, 15, 60}

// maxBehind is how many groups the overview names.
const maxBehind = 6

func showOverview(r *request) error {
	minutes, err := r.number("minutes", chartMinutes[0])
	if err != nil || !slices.Contains(chartMinutes, minutes) {
		return fault.Invalid("the charts can't show %.40q minutes; choose one of %v", r.text("minutes"), chartMinutes)
	}
	behind, err := r.core.ListGroups(r.ctx, r.from, core.GroupListing{Behind: true, Listing: core.Listing{Sort: "lagSeconds", Desc: true, Limit: maxBehind}})
	if err != nil {
		return err
	}
	page := map[string]any{"Behind": behind, "Minutes": minutes, "Choices": chartMinutes}
	o, err := r.core.Overview(r.ctx, r.from, core.OverviewRequest{HistorySeconds: 60 * minutes})
	if errors.Is(err, core.ErrDenied) { // everybody comes here first, and may see their own groups
		page["Denied"] = sentence(err)
		return r.show("overview.html", "Overview", page)
	} else if err != nil {
		return err
	}
	now := core.Point{Millis: o.TakenMillis, PutRate: o.PutRate, GetRate: o.GetRate, Lag: o.Lag, LagSeconds: o.LagSeconds}
	points := slices.DeleteFunc(o.History, func(p core.Point) bool { return p.Millis >= now.Millis })
	window := window{append(points, now), o.TakenMillis, time.Duration(minutes) * time.Minute}
	page["Broker"], page["Charts"] = o, []chart{
		window.chart("Messages a second", countAxis,
			series{"In", func(p core.Point) float64 { return p.PutRate }}, series{"Out", func(p core.Point) float64 { return p.GetRate }}),
		window.chart("Lag in messages", countAxis, series{"All groups", func(p core.Point) float64 { return float64(p.Lag) }}),
		window.chart("Lag in time", timeAxis, series{"Longest wait", func(p core.Point) float64 { return float64(p.LagSeconds) }}),
	}
	return r.show("overview.html", "Overview", page)
}
