package console

import (
	"testing"
	"time"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestRevealControls(t *testing.T) {
	for page, want := range map[string]string{
		"<p>李明\tשלום\n</p>":                           "<p>李明\tשלום\n</p>",
		"<p>a\u202eb\x1b\r\u0085\xff\u2028</p>":       `<p>a\u202eb\x1b\r\u0085\xff\u2028</p>`,
		"<input value=\"\u202e\">\u202e":              "<input value=\"\u202e\">\\u202e",
		"<textarea name=a>\r\u202e</textarea>\u2066<": "<textarea name=a>\r\u202e</textarea>\\u2066<",
	} {
		st.WantEqual(t, "the page", string(revealControls([]byte(page))), want)
	}
}

func TestFigures(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0 s", 20 * time.Millisecond: "20 ms", 59 * time.Second: "59 s", 61 * time.Second: "1 min 1 s",
		time.Hour + time.Second: "1 h", 75 * time.Hour: "3 d 3 h",
	} {
		st.WantEqual(t, "the span", span(d), want)
	}
	for perSecond, want := range map[float64]string{0: "0", 0.02: "<0.1", 2.54: "2.5", 12345.6: "12,346"} {
		st.WantEqual(t, "the rate", rate(perSecond), want)
	}
}

func TestChart(t *testing.T) {
	w := window{[]core.Point{{Millis: 0, Lag: 0}, {Millis: 150_000, Lag: 2700}, {Millis: 300_000, Lag: 1500}}, 300_000, 5 * time.Minute}
	lag := series{"Lag", func(p core.Point) float64 { return float64(p.Lag) }}
	c := w.chart("Lag", countAxis, lag)
	st.WantEqual(t, "the values", c.YTicks, []tick{{"100.0%", "0"}, {"66.7%", "1k"}, {"33.3%", "2k"}, {"0.0%", "3k"}})
	st.WantEqual(t, "the times", c.XTicks, []tick{{"100%", "now"}, {"60.0%", "−2 min"}, {"20.0%", "−4 min"}})
	st.WantEqual(t, "the line", c.Lines[0].Points, "0.0,100.0 50.0,10.0 100.0,50.0 ")
	st.WantEqual(t, "the latest value", c.Lines[0].Latest, "1,500")
	st.WantEqual(t, "the axis of seconds", w.chart("Lag", timeAxis, lag).YTicks, []tick{{"100.0%", "0 s"}, {"0.0%", "1 h"}})
}
