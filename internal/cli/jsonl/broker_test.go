package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/inflate"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
)

// The core has a type of its own for a message's JSON, since it may not import this package.
func TestABrokersExportHasTheLinesOfGet(t *testing.T) {
	b := coretest.Start(t, coretest.Setup{FS: simfs.New(1).Start(nil)})
	for _, m := range []silo.Message{
		{Body: []byte("a\"\n\x1b<\u2028订"), Tag: "paid", Keys: []string{"k1", "k2"}, Properties: map[string]string{"b": "1"}, Flag: -1, BornHost: bornHost, ReconsumeTimes: 2},
		{Body: []byte{0xff, 0}, SysFlag: record.FlagCompressed},
		{},
		{Body: []byte("timed"), DeliverAt: time.Now().Add(3 * time.Hour)},
		{Body: []byte("delayed"), DelayLevel: 18},
		{Body: bytes.Repeat([]byte("long"), 100)},
	} {
		m.Queue = st.Orders
		st.MustPut(t, b.Store, m)
	}
	var printed bytes.Buffer
	printer := Printer{Out: bufio.NewWriter(&printed)}
	for _, stored := range st.ReadQueue(t, b.Store, st.Orders) {
		r := record.Record(stored.Bytes())
		st.Must(t, printer.Print(r, inflate.Stored(r.Body()), r.SysFlag()))
	}
	for w, err := range b.Store.Waiting(t.Context(), nil) {
		st.Must(t, err)
		r := record.Record(w.Bytes())
		st.Must(t, printer.PrintWaiting(w, inflate.Stored(r.Body()), r.SysFlag()))
	}
	st.Must(t, printer.Out.Flush())

	whole := core.Paging{Whole: true}
	found, err := b.Search(t.Context(), b.Caller(""), core.SearchRequest{Topic: st.Orders.Topic, OldestFirst: true, Paging: whole})
	st.Must(t, err)
	waiting, err := b.ListTimers(t.Context(), b.Caller(""), core.TimersRequest{Paging: whole})
	st.Must(t, err)
	exported := append(found.Messages, waiting.Timers[0].Message, waiting.Timers[1].Message)
	for i, want := range bytes.Split(bytes.TrimSpace(printed.Bytes()), []byte("\n")) {
		line, err := json.Marshal(exported[i])
		st.Must(t, err)
		st.Must(t, parse(1, line).err)
		var fields [2]map[string]any
		st.Must(t, json.Unmarshal(line, &fields[0]))
		st.Must(t, json.Unmarshal(want, &fields[1]))
		st.WantEqual(t, "the line", fields[0], fields[1])
	}

	found, err = b.Search(t.Context(), b.Caller(""), core.SearchRequest{Topic: st.Orders.Topic})
	st.Must(t, err)
	preview, err := json.Marshal(found.Messages[0])
	st.Must(t, err)
	if err := parse(1, preview).err; err == nil || !strings.Contains(err.Error(), "bodyCut") {
		t.Errorf("the start of a body is taken for a whole one: %v", err)
	}
}
