package main

import (
	"bytes"
	"os"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/silo/silo/broker"
)

// TestMain puts the test binary on the PATH as silo.
func TestMain(m *testing.M) {
	// Under -race each of some hundred processes would otherwise idle for a second at its end.
	if err := os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	testscript.Main(m, map[string]func(){"silo": mainWithBug, "work-and-die": workAndDie})
}

// smallFiles is a broker.conf that keeps the tests' stores small.
const smallFiles = "mappedFileSizeCommitLog=65536\nmappedFileSizeConsumeQueue=2000\nmaxHashSlotNum=100\nmaxIndexNum=4000\n"

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("TZ", "UTC")
			env.Values[brokersKey{}] = map[string]*broker.Broker{}
			return os.WriteFile(env.WorkDir+"/small.conf", []byte(smallFiles), 0o666)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "flip": flip, "work": work,
			"fill": fill, "object": object, "stored": stored, "expand": expand,
			"controller": startController, "broker": startBroker, "halt": halt, "stranger": stranger, "await": await, "ask": ask, "bury": bury, "binary": putBinary,
		},
	})
}

// exits STATUS COMMAND... runs a command and requires that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := "exit status 0"
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		ts.Fatalf("got %s, want %s", got, args[0])
	}
}

// flip FILE TEXT changes one bit where a file has that text.
func flip(ts *testscript.TestScript, _ bool, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	at := bytes.Index(data, []byte(args[1]))
	if at < 0 {
		ts.Fatalf("%s does not have %s", args[0], strconv.Quote(args[1]))
	}
	data[at] ^= 4
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}
