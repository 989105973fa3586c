package main

import (
	"bufio"
	"errors"
	"strings"
	"testing"

	"github.com/silo/silo"
)

func TestUncountedTimersAreNotShownAsANumber(t *testing.T) {
	var out strings.Builder
	a := &app{dir: "data", out: bufio.NewWriter(&out)}
	if err := errors.Join(a.printStats(silo.Stats{Timers: -1}, silo.Report{}), a.flush()); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); strings.Contains(text, "-1") || !strings.Contains(text, "run: silo get data --waiting") {
		t.Errorf("got:\n%s", text)
	}
}
