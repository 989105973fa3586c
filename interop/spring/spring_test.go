package spring

import (
	"bufio"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// patience is how long an application may take, on a loaded machine.
const patience = 3 * time.Minute

func TestClassicStarter(t *testing.T) {
	t.Parallel()
	server := serve(t, map[string]string{
		"enablePropertyFilter": "true", "defaultMessageRequestMode": "POP", "transactionTimeOut": "2000", "transactionCheckInterval": "500", "transactionCheckMax": "1000",
	}, "--topic", "colours:1,steps:4,delayed:1,payments:1,questions:1")
	run(t, "classic", map[string][]string{
		"tags":         {"red", "yellow"},
		"sql":          {"blue", "yellow"},
		"pop":          {"yellow"},
		"ordered":      {"step 1", "step 2", "step 3", "step 4", "step 5"},
		"by-level":     {"due"},
		"by-timer":     {"due"},
		"transactions": {"COMMIT", "UNKNOWN"},
		"reply":        {"ping pong"},
		"sends":        {"done"},
	}, "--rocketmq.name-server="+server.NamesrvAddr, "--rocketmq.producer.group=producers", "--rocketmq.producer.send-message-timeout=40000")
}

func TestGRPCStarter(t *testing.T) {
	t.Parallel()
	addr := serve(t, map[string]string{}).NamesrvAddr
	pushed := []string{"pushed"}
	run(t, "grpc", map[string][]string{"normal": pushed, "fifo": pushed, "delayed": pushed, "committed": pushed, "simple": {"job"}, "sends": {"done"}},
		"--rocketmq.producer.endpoints="+addr, "--rocketmq.producer.topic=events", "--rocketmq.producer.request-timeout=40",
		"--rocketmq.simple-consumer.endpoints="+addr, "--rocketmq.simple-consumer.topic=jobs", "--rocketmq.simple-consumer.tag=*",
		"--rocketmq.simple-consumer.consumer-group=simple", "--rocketmq.simple-consumer.request-timeout=40")
}

func serve(t *testing.T, settings map[string]string, flags ...string) *siloserve.Server {
	t.Helper()
	settings["mappedFileSizeCommitLog"], settings["maxHashSlotNum"], settings["maxIndexNum"] = "16777216", "1000", "4000"
	server, err := siloserve.Start(t.Context(), siloserve.Config{Dir: t.TempDir(), Settings: settings, Flags: flags, Log: t.Output()})
	must(t, err)
	t.Cleanup(server.Kill)
	return server
}

// run starts an application, and reads its reports until it has seen as much as is wanted in each place.
func run(t *testing.T, profile string, want map[string][]string, args ...string) {
	t.Helper()
	home := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cmd, err := rocketmq.Application(ctx, "testdata", profile, home, "silo.spring.Application", args...)
	must(t, err)
	stderr, err := os.Create(filepath.Join(home, "stderr"))
	must(t, err)
	defer func() { _ = stderr.Close() }()
	cmd.Stderr = stderr
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer time.AfterFunc(patience, stop).Stop()

	got, log := map[string][]string{}, []string{}
	lacks := func(where string) bool { return len(got[where]) < len(want[where]) }
	for lines := bufio.NewScanner(stdout); slices.ContainsFunc(slices.Collect(maps.Keys(want)), lacks) && lines.Scan(); {
		if report, found := strings.CutPrefix(lines.Text(), "SEEN "); found {
			where, what, _ := strings.Cut(report, " ")
			got[where] = append(got[where], what)
		} else {
			log = append(log, lines.Text())
		}
	}
	stop()
	_ = cmd.Wait() // it has been killed
	if !maps.EqualFunc(got, want, slices.Equal) {
		failure, _ := os.ReadFile(stderr.Name())
		t.Errorf("the application has seen\n%q, and should have seen\n%q\n%s\n%s", got, want, strings.Join(log[max(len(log)-40, 0):], "\n"), failure)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
