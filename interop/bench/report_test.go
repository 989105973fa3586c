package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rounds(peer string, values ...float64) series {
	return series{Peer: peer, Scale: 1, Values: values}
}

func wantInTables(t *testing.T, r *results, lines ...string) {
	t.Helper()
	var tables strings.Builder
	must(t, printTables(&tables, r))
	got := strings.Join(strings.Fields(tables.String()), " ")
	for _, want := range lines {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, &tables)
		}
	}
}

func TestTablesHoldMediansAgainstTargets(t *testing.T) {
	r := newResults()
	r.add("open/kill/64", rounds(rocketMQPeer, 1900))
	r.add("open/kill/64", rounds(siloPeer, 130, 90, 110, 70))
	r.add(baseRow, rounds(siloPeer, 900))
	r.add(baseRow, rounds(rocketMQPeer, 600))
	r.add(baseRow, rounds(barePeer, 1000))
	r.add("put/async/128/1", rounds(siloPeer, 900, 1000, 1300))
	r.add("put/async/128/1", rounds(rocketMQPeer, 200, 250, 400))
	r.add("put/sync/1k/1", rounds(siloPeer, 860))
	r.add("put/sync/1k/1", rounds(barePeer, 1000))
	r.add("put/queues", rounds(siloPeer, 450))
	r.add(verifyRow, rounds(siloPeer, 900))
	r.add(timerMemoryRow, rounds(siloPeer, 200))
	r.add(timerOpenRow, rounds(siloPeer, 190))
	r.add(timerOpenRow, rounds(hundredthPeer, 100))
	r.add(latencyRow, series{Peer: siloPeer, Scale: 1, Rate: 10, Values: []float64{1}})
	r.add(latencyRow, series{Peer: rocketMQPeer, Scale: 1, Rate: 20, Values: []float64{2}})
	wantInTables(t, r,
		"open/kill/64 silo 100 ms 70.0 130 60% - open/kill/64 rocketmq 1,900 ms 1,900 1,900 0% 19.00x",
		"open/kill/64 20x rocketmq 19.00x missed",
		"put/async/1k/1 2x rocketmq or 0.8x bare 1.50x, 0.90x met",
		"put/async/1k/1 1x jetstream - not judged",
		"put/async/128/1 3x rocketmq's best 2.50x missed",
		"put/sync/1k/1 0.85x bare 0.86x met",
		"put/queues 0.7x silo put/async/1k/1 0.50x missed",
		"verify 1x 1,000 MB/s or 0.5x bare 0.90x, - not judged",
		"latency 1x rocketmq - not judged",
		"timers/memory 1x 150 MiB 0.75x missed",
		"timers/open 0.5x silo-hundredth 0.53x met",
	)
}

func TestSavedRunsMergeByRowAndPeer(t *testing.T) {
	dir := t.TempDir()
	paths := []string{filepath.Join(dir, "first.json"), filepath.Join(dir, "second.json")}
	first, second := newResults(), newResults()
	first.add(readCopyRow, rounds(siloPeer, 100))
	first.add(readCopyRow, rounds(rocketMQPeer, 200))
	second.add(readCopyRow, rounds(siloPeer, 300))
	must(t, first.save(paths[0]))
	must(t, second.save(paths[1]))
	merged, err := loadResults(paths)
	must(t, err)
	wantInTables(t, merged, "read/copy 1x rocketmq 1.50x met")

	second.Machine.CPUs++
	must(t, second.save(paths[1]))
	must(t, os.WriteFile(filepath.Join(dir, "text"), []byte("ROW PEER"), 0o644))
	for _, bad := range [][]string{paths, {filepath.Join(dir, "text")}} {
		if _, err := loadResults(bad); err == nil {
			t.Errorf("loadResults(%q) succeeded", bad)
		}
	}
}

func TestChartHasABarForEachRatioToRocketMQ(t *testing.T) {
	r := newResults()
	r.add("put/sync/1k/1", rounds(siloPeer, 300)) // its targets name other peers
	r.add("put/sync/1k/1", rounds(rocketMQPeer, 100, 200, 250))
	r.add(readRow, rounds(siloPeer, 100)) // it has no target
	r.add(readRow, rounds(rocketMQPeer, 400))
	r.add(queryRow, rounds(siloPeer, 100))
	r.add(verifyRow, rounds(siloPeer, 100))
	r.add(verifyRow, rounds(barePeer, 200))

	var chart struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Fill string `xml:"fill,attr"`
		} `xml:"rect"`
	}
	must(t, xml.Unmarshal(drawChart(r), &chart))
	const want = "10×|Sync put, 1 KiB, 1 writer|1.50×|Cached reads, only Silo checks a CRC|0.25×"
	if got := strings.Join(chart.Texts, "|"); !strings.HasSuffix(got, want) || strings.Contains(got, "target") {
		t.Errorf("the chart says %q, want it to end in %q and to name no target", got, want)
	}
	// The first rectangle is the background.
	if got := chart.Rects[1:]; len(got) != 2 || got[0].Fill != aheadColor || got[1].Fill != behindColor {
		t.Errorf("the bars are %v, want %s and %s", got, aheadColor, behindColor)
	}
}
