package meter

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

var (
	total = Key{}
	one   = Counts{Calls: 1, Messages: 1}
)

func newSummed() *History {
	return NewHistory(func(key Key) []Key {
		if key == total {
			return nil
		}
		return []Key{total}
	}, total)
}

func (h *History) pass(ticks int) {
	time.Sleep(time.Duration(ticks) * Tick)
	h.Advance()
}

// Each span must hold exactly what was added during the time that it reports.
func TestAHistoryAgreesWithAListOfAllTicks(t *testing.T) {
	for _, idleOdds := range []int{0, 10, 1000} {
		synctest.Test(t, func(t *testing.T) {
			random, h, key := rand.New(rand.NewPCG(1, 2)), newSummed(), Key{Topic: "t"}
			before := []int64{0} // the total at the start of each tick
			for now := range 2 * windows[Day].length {
				var added int64
				if now == 0 || random.IntN(idleOdds+1) == 0 {
					added = 1 + random.Int64N(100)
					h.Add(key, Counts{Messages: added})
				}
				before = append(before, before[now]+added)
				h.pass(1)
				for span, w := range windows {
					r, _ := h.Recent(key, Span(span))
					ticks := int(r.Over / Tick)
					if ticks < min(w.length, now+1) || ticks >= w.length+w.step || r.Messages != before[now+1]-before[now+1-ticks] {
						t.Fatalf("at tick %d, span %d has %+v", now, span, r)
					}
				}
				if marks := len(h.series[key].marks); marks > 48 {
					t.Fatalf("%d marks at tick %d", marks, now)
				}
			}
		})
	}
}

func TestAYoungSeriesHasTheRateSinceItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, key := newSummed(), Key{Topic: "t"}
		h.pass(8)
		h.Add(key, Counts{Messages: 100})
		h.pass(2)
		for key, want := range map[Key]float64{key: 10, total: 2} {
			if r, _ := h.Recent(key, Minute); r.Rate() != want {
				t.Errorf("%v has %+v, want %v a second", key, r, want)
			}
		}
	})
}

func TestAHistoryIsBoundedAndDropsIdleSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSummed()
		for i := range maxSeries + 9 {
			h.Add(Key{Topic: strconv.Itoa(i)}, one)
		}
		if len(h.series) != maxSeries {
			t.Errorf("%d series", len(h.series))
		}
		h.pass(windows[Day].length + windows[Day].step)
		if len(h.series) != 1 || h.Total(total).Messages != maxSeries+9 {
			t.Errorf("a day later, there are %d series and the total is %+v", len(h.series), h.Total(total))
		}
	})
}
