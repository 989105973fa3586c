package main

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/silo/silo"
)

func TestMain(m *testing.M) {
	serveIfChild()
	m.Run()
}

// The broker, grpc, console, follow and failover rows are left out, since their clients need Java.
// So are the cold rows, which need root and a real disk.
func TestSiloAndTheCeilingsRunEveryStoreRow(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("memory is read from Linux's /proc")
	}
	o := options{
		rows: regexp.MustCompile("^([^bcfgr]|growth|backup|re[^m]|remoting/.*/[^c/][^/]*/)"), peers: regexp.MustCompile("silo|bare"),
		rounds: 1, scale: 0.001, rate: 100_000, dir: t.TempDir(), json: filepath.Join(t.TempDir(), "results.json"),
	}
	must(t, (&bench{o, newResults()}).run(t.Context()))
	saved, err := loadResults([]string{o.json})
	must(t, err)
	for _, row := range rows {
		var want []string
		switch kind, _, _ := strings.Cut(row.name, "/"); kind {
		case "broker", "grpc", "console", "follow", "failover":
		case "backup", "restore":
			want = []string{siloPeer}
			if strings.Contains(row.name, "/rate/") {
				want = append(want, cpPeer, cpLogPeer)
			} else if strings.Contains(row.name, "/idle/") {
				want = append(want, eighthPeer)
			}
		case "put", readRow, verifyRow:
			want = []string{siloPeer, barePeer}
		case "growth":
			want = []string{siloPeer, tenthPeer}
		case "remoting":
			if strings.HasSuffix(row.name, "/cpu") || strings.HasSuffix(row.name, "/rate") {
				want = []string{barePeer}
			}
			if want = append(want, siloPeer); strings.HasPrefix(row.name, wireColdRow) {
				continue
			}
		case "replication":
			want = []string{siloPeer, alonePeer}
		case adoptRow:
			want = []string{ownFilesPeer, barePeer}
		default:
			want = []string{siloPeer}
		}
		switch row.name {
		case stuckOpenRow, stuckMemoryRow:
			want = append(want, tenthPeer)
		case timerOpenRow:
			want = append(want, hundredthPeer)
		}
		for _, peer := range want {
			if s := saved.find(row.name, peer); s == nil || len(s.Values) != o.rounds || s.Median <= 0 {
				t.Errorf("%s of %s = %+v, want a figure for each round", row.name, peer, s)
			}
		}
	}
	if left, err := os.ReadDir(o.dir); err != nil || len(left) > 0 {
		t.Errorf("the run left %v behind: %v", left, err)
	}
}

func TestSiloRunsTheGRPCConsoleAndFollowRows(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("memory is read from Linux's /proc")
	}
	o := options{
		rows: regexp.MustCompile("^(grpc|console|follow)/"), peers: regexp.MustCompile("silo"),
		rounds: 1, scale: 0.004, dir: t.TempDir(), json: filepath.Join(t.TempDir(), "results.json"),
	}
	b := &bench{o, newResults()}
	must(t, b.run(t.Context()))
	for _, row := range rows {
		if s := b.results.find(row.name, siloPeer); b.wants(row.name) && (s == nil || s.Median <= 0) {
			t.Errorf("%s = %+v, want a figure", row.name, s)
		}
	}
}

func TestJetStreamRunsTheReceiveRows(t *testing.T) {
	o := options{
		rows: regexp.MustCompile("^receive/a?sync"), peers: regexp.MustCompile("jetstream"),
		rounds: 1, scale: 0.001, dir: t.TempDir(), json: filepath.Join(t.TempDir(), "results.json"),
	}
	b := &bench{o, newResults()}
	must(t, b.run(t.Context()))
	for _, row := range []string{"receive/async", "receive/sync"} {
		for _, peer := range []string{jetStreamPeer, limitsPeer} {
			if s := b.results.find(row, peer); s == nil || s.Median <= 0 {
				t.Errorf("%s of %s = %+v, want a figure", row, peer, s)
			}
		}
	}
}

func TestReplicationRowsRefuseAMasterThatDoesNotWait(t *testing.T) {
	j := replicationJob{controlled: true}
	open := func() siloStore {
		s, err := j.open(t.Context(), t.TempDir(), silo.FlushSync)
		must(t, err)
		t.Cleanup(func() { must(t, s.Close()) })
		return siloStore{s}
	}
	pair := replicatedPair{open(), open()}
	_, err := lead(t.Context(), pair.siloStore)
	must(t, err)
	if err := pair.checkPutsWait(t.Context()); err == nil || !strings.Contains(err.Error(), "without its replica") {
		t.Errorf("checkPutsWait() = %v, although the replica is not in the in-sync set", err)
	}
}

func TestDueTimesCoverEachMillisecondOnce(t *testing.T) {
	for _, span := range []int{1000, latenessMillis} {
		due, seen := dueTimes{After: 5000, Span: int64(span)}, map[int64]bool{}
		for i := range span {
			seen[due.of(burstTimers+i).UnixMilli()] = true
		}
		if len(seen) != span || !seen[5001] || !seen[5000+due.Span] {
			t.Errorf("%d timers are due in %d milliseconds, want each one from 5001 to %d", span, len(seen), 5000+span)
		}
	}
}

func TestCeilingsMoveAsManyBytesAsSilo(t *testing.T) {
	e, err := openSilo(t.Context(), t.TempDir(), false)
	must(t, err)
	defer func() { must(t, e.close()) }()
	receipt, err := e.store.(siloStore).Put(t.Context(), message(newLoad(128, 1, 1), 0, []string{key(1_234_567)}, randomBytes(128)))
	must(t, err)
	if got := receipt.Size - 128; got != recordOverhead {
		t.Errorf("a record adds %d bytes to its body, but recordOverhead is %d", got, recordOverhead)
	}
}
