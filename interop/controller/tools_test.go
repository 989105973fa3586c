package controller

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// tools is the JVM that runs mqadmin, and the Java producer and consumer of each group.
type tools struct {
	nameServer string
	requests   *json.Encoder
	answers    *json.Decoder
	kill       func()
	turn       sync.Mutex // held for a call: mqadmin prints to the one standard output
}

func startTools(t *testing.T, nameServer string) *tools {
	flags := append(slices.Clip(jvmFlags), "-Dsilo.log=OFF", "-Drocketmq.client.rebalance.waitInterval=500")
	cmd, err := rocketmq.Command(t.Context(), rocketmq.ServerV5, t.TempDir(), flags, "silo.AdminDriver")
	must(t, err)
	cmd.Stderr = os.Stderr
	requests, answers := siloserve.StartDriver(t, cmd)
	return &tools{nameServer: nameServer, requests: json.NewEncoder(requests), answers: answers, kill: func() { _ = cmd.Process.Kill() }}
}

// call returns what an operation of AdminDriver printed.
func (j *tools) call(t *testing.T, op string, args ...string) (printed string) {
	t.Helper()
	j.turn.Lock()
	defer j.turn.Unlock()
	defer time.AfterFunc(patience, j.kill).Stop()
	must(t, j.requests.Encode(append([]string{op, j.nameServer}, args...)))
	must(t, j.answers.Decode(&printed))
	return printed
}

// mqadmin runs a command, in which $A is the controller's leader and $G the group's name. It
// returns the output with one space between words, and without stack traces.
func (g *group) mqadmin(command string) string {
	g.Helper()
	leader, err := g.controller.leader()
	must(g.T, err)
	command = strings.NewReplacer("$A", leader, "$G", g.name).Replace(command)
	var lines []string
	for line := range strings.Lines(g.tools.call(g.T, "mqadmin", append(strings.Fields(command), "-n", g.tools.nameServer)...)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] != "at" {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	printed := strings.Join(lines, "\n")
	if len(lines) < 40 { // RocketMQ's controller has many settings
		g.Logf("$ mqadmin %s\n%s", command, printed)
	}
	return printed
}

// wantPrinted runs mqadmin, and checks that each pattern matches a whole line. In a pattern, ~ is any text.
func (g *group) wantPrinted(command string, patterns ...string) {
	g.Helper()
	printed := g.mqadmin(command)
	for _, p := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(regexp.QuoteMeta(p), "~", ".*") + "$").MatchString(printed) {
			g.Fatalf("mqadmin %s does not print %q", command, p)
		}
	}
}

// report is the twin of Traffic.Report.
type report struct {
	Acknowledged []struct {
		Key         string
		QueueOffset int
		Delayed     bool
	}
	Busy        bool
	LastFailure string
	Consumed    []string
}

func (g *group) traffic(op string, args ...string) {
	g.Helper()
	equal(g.T, "the output of "+op, g.tools.call(g.T, op+"Traffic", append([]string{g.topic}, args...)...), "")
}

func (g *group) report() (r report) {
	g.Helper()
	must(g.T, json.Unmarshal([]byte(g.tools.call(g.T, "reportTraffic", g.topic)), &r))
	return r
}

func (g *group) awaitProducer(done func(report) bool) {
	g.Helper()
	await(g.T, func() error {
		if r := g.report(); !done(r) {
			return fmt.Errorf("the producer has %d acknowledgements, and its last failure is %q", len(r.Acknowledged), r.LastFailure)
		}
		return nil
	})
}

func idle(r report) bool { return !r.Busy }

// send returns once the Java producer has that many more acknowledgements.
func (g *group) send(count int) {
	g.Helper()
	g.traffic("produce", fmt.Sprint(count), "0")
	g.awaitProducer(idle)
}

// sendDelayed is like send, for messages that are due after the delay of level 1.
func (g *group) sendDelayed(count int) {
	g.Helper()
	g.traffic("produce", fmt.Sprint(count), "1")
	g.awaitProducer(idle)
}

// whileSending keeps the producer busy from before an event until its sends succeed after it.
func (g *group) whileSending(event func()) {
	g.Helper()
	awaitMore := func() {
		g.Helper()
		before := len(g.report().Acknowledged)
		g.awaitProducer(func(r report) bool { return len(r.Acknowledged) > before+5 })
	}
	g.traffic("produce", fmt.Sprint(math.MaxInt32), "0")
	awaitMore()
	event()
	awaitMore()
	g.traffic("halt")
	g.awaitProducer(idle)
}
