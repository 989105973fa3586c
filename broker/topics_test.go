package broker

import (
	"fmt"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestTheFormsOfATopic(t *testing.T) {
	for text, want := range map[string]string{
		"orders": "orders 4 ", "orders:8": "orders 8 ", "%RETRY%g:1": "%RETRY%g 1 ", "fifo": "fifo 4 ",
		"orders:FIFO": "orders 4 FIFO", "orders:16:priority": "orders 16 PRIORITY", "orders:Mixed": "orders 4 MIXED",
	} {
		got, err := parseTopic(text)
		st.Must(t, err)
		st.WantEqual(t, text, fmt.Sprint(got.Name, " ", got.Queues(), " ", got.Type()), want)
	}
	for text, cause := range map[string]string{
		"orders:": "NAME:QUEUES", "orders:0": "1 to 10000", "orders:8:": "NAME:QUEUES", "orders:FIFO:8": "end in :TYPE", "orders::FIFO": "NAME:QUEUES",
		"orders:1:2:FIFO": "NAME:QUEUES", "orders:ordered": "give NORMAL, FIFO", "orders:lite": "lite topics", ":FIFO": "empty", "TBW102:FIFO": "the broker's own",
	} {
		st.WantError(t, st.ErrorOf(parseTopic(text)), silo.ErrInvalid, cause)
	}
}

func TestATopicThatExistsGetsOnlyItsType(t *testing.T) {
	dir := t.TempDir()
	for _, step := range [][2]string{{"orders:2:DELAY", "2 DELAY"}, {"orders:8:FIFO", "2 FIFO"}, {"orders", "2 FIFO"}} {
		b := start(t, Config{Dir: dir, Topics: step[:1]})
		got := b.current.Load().core.Advertised(nil).Topics["orders"]
		st.WantEqual(t, "the topic after "+step[0], fmt.Sprint(got.Queues(), " ", got.Type()), step[1])
		st.Must(t, b.Close())
	}
}
