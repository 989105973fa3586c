package main

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/recovery"
)

func TestEachQuarantineFileHasALineToPutItBack(t *testing.T) {
	cut := silo.Finding{Kind: recovery.KindTornTail, Messages: []silo.QueueRange{{Range: silo.Range{Max: 1}}}}
	for i := range shownItems + 2 {
		cut.Quarantine = append(cut.Quarantine, fmt.Sprint(i, ".log"))
	}
	var text strings.Builder
	a := app{dir: "store", out: bufio.NewWriter(&text)}
	a.printFinding(cut, true)
	if err := a.flush(); err != nil {
		t.Fatal(err)
	}
	for _, path := range cut.Quarantine {
		if want := "  put back  silo dump " + path + " --json | silo put store\n"; !strings.Contains(text.String(), want) {
			t.Fatalf("%q is missing from:\n%s", want, &text)
		}
	}
}

func TestATailWithTimersIsPutBackByOneCommand(t *testing.T) {
	timers := silo.QueueRange{Queue: silo.Queue(record.TimerQueue), Range: silo.Range{Max: 1}}
	var text strings.Builder
	a := app{dir: "store", out: bufio.NewWriter(&text)}
	a.printFinding(silo.Finding{Kind: recovery.KindTornTail, Messages: []silo.QueueRange{timers}, Quarantine: []string{"a.log", "b.log"}}, true)
	if err := a.flush(); err != nil {
		t.Fatal(err)
	}
	if want := "  put back  { silo dump a.log --json; silo dump b.log --json; } | silo put store --keep-timers\n"; !strings.HasSuffix(text.String(), want) {
		t.Fatalf("%q is missing from:\n%s", want, &text)
	}
}
