package meter

import (
	"maps"
	"math"
	"strconv"
	"sync"
	"testing"
	"time"
)

func TestAQuantileIsAtMostTwiceTheTruth(t *testing.T) {
	for elapsed := unit; elapsed < time.Minute; elapsed += elapsed/3 + 1 {
		var m Meter
		m.Add(1, 1, elapsed)
		if r := read(&m); r.P50 <= elapsed || r.P50 > 2*elapsed || r.P999 != r.P50 {
			t.Fatalf("one call of %v reads as %+v", elapsed, r)
		}
	}
}

func TestReading(t *testing.T) {
	var m Meter
	if r := read(&m); r != (Reading{}) {
		t.Fatalf("no calls read as %+v", r)
	}
	for elapsed, calls := range map[time.Duration]int{0: 500, unit: 490, 5 * unit: 9, 1000 * unit: 1} {
		for range calls {
			m.Add(2, 30, elapsed)
		}
	}
	want := Reading{Calls: 1000, Messages: 2000, Bytes: 30000, Elapsed: (490 + 45 + 1000) * unit, P50: unit, P99: 2 * unit, P999: 8 * unit}
	if r := read(&m); r != want {
		t.Fatalf("got %+v, want %+v", r, want)
	}
}

func TestTimesOffTheScaleCountAtItsEnds(t *testing.T) {
	var m Meter
	m.Add(1, 1, -time.Hour)
	m.Add(1, 1, math.MaxInt64)
	if r := read(&m); r.Calls != 2 || r.P50 != unit || r.P99 != unit<<(buckets-1) {
		t.Fatalf("got %+v", r)
	}
}

func TestATableIsBounded(t *testing.T) {
	var table Table
	table.Of("").Add(1, 1, 0)
	for i := range maxNames + 9 {
		table.Of(strconv.Itoa(i)).Add(1, 1, 0)
	}
	table.Forget("0")
	table.Forget("0")
	table.Of("in its place").Add(1, 1, 0)
	table.Of("one too many").Add(1, 1, 0)
	total, _, byName := table.Read()
	if total.Calls != maxNames+12 || len(byName) != maxNames || byName["in its place"].Calls != 1 || byName["0"].Calls != 0 {
		t.Fatalf("%d calls under %d names", total.Calls, len(byName))
	}
}

// A monitor takes a counter that goes down for a restart.
func TestTheTotalHoldsStillWhileNamesAreForgotten(t *testing.T) {
	const names = 4096
	var table Table
	for i := range names {
		table.Of(strconv.Itoa(i)).Add(1, 1, 0)
	}
	var forgetting sync.WaitGroup
	defer forgetting.Wait()
	forgetting.Go(func() {
		for i := range names {
			table.Forget(strconv.Itoa(i))
		}
	})
	for range 20 {
		if total, _, _ := table.Read(); total.Calls != names {
			t.Fatalf("the total is %d, want %d", total.Calls, names)
		}
	}
}

func TestEachCallIsDrainedOnce(t *testing.T) {
	var table Table
	drained := map[string]Counts{}
	drain := func(name string) {
		table.Drain(name, func(name string, c Counts) { drained[name] = drained[name].Plus(c) })
	}
	table.Of("a").Add(2, 20, 0)
	table.Of("b").AddUntimed(5)
	drain("a")
	table.Of("a").Add(3, 30, 0)
	table.Forget("a")
	drain("")
	drain("")
	if want := map[string]Counts{"a": {1, 2, 20}, "": {1, 3, 30}, "b": {1, 1, 5}}; !maps.Equal(drained, want) {
		t.Fatalf("got %v, want %v", drained, want)
	}
}
