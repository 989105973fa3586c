package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A process is a running silo whose input stays open.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	output io.ReadCloser
	lines  *bufio.Scanner
	stderr strings.Builder
}

// newStore returns a function that starts commands on one new store.
func newStore(t *testing.T) func(verb string, flags ...string) *process {
	t.Parallel()
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "conf"), []byte(smallFiles+"flushDiskType=SYNC_FLUSH"), 0o666); err != nil {
		t.Fatal(err)
	}
	return func(verb string, flags ...string) *process { return startIn(t, home, nil, verb, flags...) }
}

// startIn starts a command on the store in home, with further environment variables.
func startIn(t *testing.T, home string, env []string, verb string, flags ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	p := &process{t: t, cmd: exec.CommandContext(ctx, "silo", append([]string{verb, "store", "--json", "--config=conf"}, flags...)...)}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stderr = home, append(append(os.Environ(), "NAMESRV_ADDR="), env...), &p.stderr
	var err error
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if p.output, err = p.cmd.StdoutPipe(); err != nil {
		t.Fatal(err)
	}
	p.lines = bufio.NewScanner(p.output)
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait() // the test has mostly waited already
	})
	return p
}

func (p *process) send(topic, body string) {
	p.t.Helper()
	if _, err := fmt.Fprintf(p.input, `{"topic":%q,"body":%q}`+"\n", topic, body); err != nil {
		p.t.Fatal(err)
	}
}

// expect requires the next line of output to have some text.
func (p *process) expect(text string) *process {
	p.t.Helper()
	if !p.lines.Scan() || !strings.Contains(p.lines.Text(), text) {
		p.t.Fatalf("got %q, want a line with %s", p.lines.Text(), text)
	}
	return p
}

func (p *process) signal(signal syscall.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// ends requires an exit status and some text on standard error, and counts the lines not yet read.
func (p *process) ends(status int, text string) (lines int) {
	p.t.Helper()
	for p.lines.Scan() {
		lines++
	}
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status || !strings.Contains(p.stderr.String(), text) {
		p.t.Fatalf("%v ended with %v and %q, want status %d and %q", p.cmd.Args, err, &p.stderr, status, text)
	}
	return lines
}

func TestPutAcknowledgesAtOnceAndKeepsThroughAKill(t *testing.T) {
	start := newStore(t)
	put := start("put")
	put.send("orders", "kept")
	put.expect(`"queueOffset":0`)
	start("recover").ends(exitFailed, "lock")
	start("stats").expect(`"exit":"running"`)

	put.signal(syscall.SIGKILL).ends(-1, "")
	start("get").expect(`"body":"kept"`)
	start("recover").expect(`"exit":"crashed"`).ends(exitOK, "")
	start("verify").expect(`"findings":[]`).ends(exitOK, "")
}

func TestPutTellsOfALockBeforeAnyInput(t *testing.T) {
	start := newStore(t)
	put := start("put")
	put.send("orders", "one")
	put.expect(`"queueOffset":0`)
	start("put").ends(exitFailed, "lock")
}

func TestInterruptedPutHasAReceiptForAllThatItStored(t *testing.T) {
	start := newStore(t)
	put := start("put")
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		for err := error(nil); err == nil; { // until put has gone
			_, err = io.WriteString(put.input, `{"topic":"orders"}`+"\n")
		}
	}()
	receipts := 1 + put.expect(`"queueOffset":0`).signal(syscall.SIGTERM).ends(exitFailed, "stopped before line")
	<-fed
	if want := fmt.Sprintf("before line %d;", receipts+1); !strings.Contains(put.stderr.String(), want) {
		t.Errorf("got %q, want %q", &put.stderr, want)
	}
	start("queues").expect(fmt.Sprintf(`"maxOffset":%d}`, receipts))
	start("stats").expect(`"exit":"clean"`)
}

func TestPutStopsWhileItWaitsForInput(t *testing.T) {
	put := newStore(t)("put")
	put.send("orders", "one")
	put.expect(`"queueOffset":0`).signal(syscall.SIGINT).ends(exitFailed, "stopped before line 2")
}

func TestPutClosesTheStoreWhenItsReaderGoes(t *testing.T) {
	start := newStore(t)
	put := start("put")
	if err := put.output.Close(); err != nil {
		t.Fatal(err)
	}
	put.send("orders", "one")
	put.ends(exitFailed, "can't print the receipts")
	start("stats").expect(`"exit":"clean"`)
}

func TestGetFollowsAnotherProcess(t *testing.T) {
	start := newStore(t)
	put := start("put")
	put.send("orders", "before")
	put.expect("orders")
	endless, counted := start("get", "--follow", "--topic=orders"), start("get", "--follow", "--count=2")
	endless.expect("before")
	counted.expect("before")

	put.send("payments", "other")
	put.send("orders", "after")
	counted.expect("other").ends(exitOK, "")
	if rest := endless.expect("after").signal(syscall.SIGINT).ends(exitOK, ""); rest != 0 {
		t.Errorf("%d lines too many", rest)
	}
}
