package interop

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// putsPerTurn rolls the log, the queues and the index at smallFiles' sizes.
const putsPerTurn = 250

func smallFiles(v rocketmq.Version, more rocketmq.Settings) rocketmq.Config {
	settings := rocketmq.Settings{
		"mappedFileSizeCommitLog":    "65536",
		"mappedFileSizeConsumeQueue": "600",
		"maxHashSlotNum":             "250",
		"maxIndexNum":                "1000",
	}
	maps.Copy(settings, more)
	return rocketmq.Config{Version: v, Settings: settings}
}

func smallOptions() *silo.Options {
	return &silo.Options{SegmentBytes: 65536, QueueFileBytes: 600, IndexSlots: 250, IndexEntries: 1000}
}

func TestHandoverAfterCleanStops(t *testing.T) {
	eachVersion(t, func(t *testing.T, v rocketmq.Version) {
		dir, l := t.TempDir(), newLedger()
		var seen []rocketmq.Message
		for _, flush := range []silo.FlushMode{silo.FlushSync, silo.FlushAsync} {
			java := openJava(t, dir, smallFiles(v, nil))
			equal(t, "what Silo read, as RocketMQ reads it", seen, l.checkMessages(t, java))
			l.checkKeys(t, java)
			l.put(t, java, putsPerTurn)
			seen = l.checkMessages(t, java)
			must(t, java.Stop())
			equal(t, "what RocketMQ read, as Silo reads it", seen, checkInSilo(t, dir, l))
			verify(t, dir)

			process := startSilo(t, childConfig{Dir: dir, Flush: flush})
			l.put(t, process, putsPerTurn)
			must(t, process.Stop())
			seen = checkInSilo(t, dir, l)
			verify(t, dir)
		}
		equal(t, "number of messages", len(l.acked), len(seen))
		checkInJava(t, dir, smallFiles(v, nil), l)
	})
}

func TestHandoverAfterKills(t *testing.T) {
	eachVersion(t, func(t *testing.T, v rocketmq.Version) {
		dir, l := t.TempDir(), newLedger()
		for _, flush := range []silo.FlushMode{silo.FlushAsync, silo.FlushSync} {
			// RocketMQ's own recovery loses keys, so it is asked only for messages.
			java := openJava(t, dir, smallFiles(v, nil))
			l.checkMessages(t, java)
			l.put(t, java, putsPerTurn)
			l.killWhilePutting(t, java)

			process := startSilo(t, childConfig{Dir: dir, Flush: flush})
			l.put(t, process, putsPerTurn)
			checkInSilo(t, dir, l)
			l.killWhilePutting(t, process)
			checkInSilo(t, dir, l)
		}

		store := openSilo(t, dir, nil)
		equal(t, "exit", silo.ExitCrashed, store.Recovery().Exit)
		seen := l.checkMessages(t, siloReader{t.Context(), store})
		l.checkKeys(t, siloReader{t.Context(), store})
		must(t, store.Close())
		verify(t, dir)
		equal(t, "what Silo read, as RocketMQ reads it", seen, checkInJava(t, dir, smallFiles(v, nil), l))
	})
}

func TestDefaultSizesAgree(t *testing.T) {
	eachVersion(t, func(t *testing.T, v rocketmq.Version) {
		dir, l := t.TempDir(), newLedger()
		process := startSilo(t, childConfig{Dir: dir})
		l.put(t, process, 50)
		must(t, process.Stop())

		java := openJava(t, dir, rocketmq.Config{Version: v})
		l.put(t, java, 50)
		l.checkMessages(t, java)
		l.checkKeys(t, java)
		must(t, java.Stop())
		checkInSilo(t, dir, l)
		verify(t, dir)
	})
}

func TestLockExcludesTheOtherStore(t *testing.T) {
	eachVersion(t, func(t *testing.T, v rocketmq.Version) {
		dir, l := t.TempDir(), newLedger()
		java := openJava(t, dir, smallFiles(v, nil))
		l.put(t, java, 20)
		if store, err := silo.Open(t.Context(), dir, nil); !errors.Is(err, silo.ErrLocked) {
			if err == nil {
				must(t, store.Close())
			}
			t.Fatalf("Open beside RocketMQ = %v, want ErrLocked", err)
		}
		l.put(t, java, 20)
		checkInSilo(t, dir, l) // reading needs no lock
		java.Kill()

		process := startSilo(t, childConfig{Dir: dir})
		l.put(t, process, 20)
		intruder, err := rocketmq.Open(t.Context(), dir, smallFiles(v, nil))
		if err == nil {
			intruder.Kill()
		}
		if err == nil || !strings.Contains(err.Error(), "Lock failed") {
			t.Fatalf("starting RocketMQ beside Silo = %v, want its lock to fail", err)
		}

		// RocketMQ ran its recovery, deletions included, before it tried the lock.
		l.put(t, process, putsPerTurn)
		must(t, process.Stop())
		l.checkMessages(t, siloReader{t.Context(), openSilo(t, dir, &silo.Options{ReadOnly: true})})
		_, err = silo.Recover(t.Context(), dir, nil)
		must(t, err)
		checkInSilo(t, dir, l)
		verify(t, dir)
	})
}

// With forceVerifyPropCRC, recovery cuts the log at the first record whose
// whole-record CRC is absent or wrong.
func TestRocketMQAcceptsWholeRecordCRC(t *testing.T) {
	t.Parallel()
	dir, l := t.TempDir(), newLedger()
	must(t, openSilo(t, dir, smallOptions()).Close())
	process := startSilo(t, childConfig{Dir: dir})
	l.put(t, process, 80)
	_, err := process.Put(
		rocketmq.Message{Topic: "bare"},
		rocketmq.Message{Topic: "%RETRY%" + strings.Repeat("g", 248), Body: []byte("V2")},
	)
	must(t, err)
	must(t, process.Stop())
	seen := checkInSilo(t, dir, l)

	// These make RocketMQ scan the log from its first byte.
	must(t, os.WriteFile(filepath.Join(dir, "abort"), nil, 0o644))
	must(t, os.Remove(filepath.Join(dir, "checkpoint")))
	strict := smallFiles(rocketmq.V5, rocketmq.Settings{"forceVerifyPropCRC": "true"})
	java := openJava(t, dir, strict)
	equal(t, "what Silo read, as RocketMQ reads it", seen, l.checkMessages(t, java))

	// The check is really on: it drops a record that RocketMQ wrote without the CRC.
	_, err = java.Put(l.message())
	must(t, err)
	java.Kill()
	log, err := openJava(t, dir, strict).Log()
	must(t, err)
	equal(t, "records kept", len(seen), len(log))
}

func eachVersion(t *testing.T, test func(*testing.T, rocketmq.Version)) {
	t.Parallel()
	for _, v := range rocketmq.Versions() {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			test(t, v)
		})
	}
}

func openJava(t *testing.T, dir string, config rocketmq.Config) *rocketmq.Store {
	t.Helper()
	store, err := rocketmq.Open(t.Context(), dir, config)
	must(t, err)
	t.Cleanup(store.Kill)
	return store
}

func openSilo(t *testing.T, dir string, opts *silo.Options) *silo.Store {
	t.Helper()
	store, err := silo.Open(t.Context(), dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// checkInSilo checks messages and keys without changing dir, and returns all messages.
func checkInSilo(t *testing.T, dir string, l *ledger) []rocketmq.Message {
	t.Helper()
	r := siloReader{t.Context(), openSilo(t, dir, &silo.Options{ReadOnly: true})}
	all := l.checkMessages(t, r)
	l.checkKeys(t, r)
	must(t, r.store.Close())
	return all
}

// checkInJava checks messages and keys, and returns all messages. It leaves dir crashed.
func checkInJava(t *testing.T, dir string, config rocketmq.Config, l *ledger) []rocketmq.Message {
	t.Helper()
	java := openJava(t, dir, config)
	defer java.Kill()
	l.checkKeys(t, java)
	return l.checkMessages(t, java)
}

func verify(t *testing.T, dir string) {
	t.Helper()
	report, err := silo.Verify(t.Context(), dir, nil)
	must(t, err)
	if report.Cure() != "" {
		t.Fatalf("Verify asks for %q: %+v", report.Cure(), report.Findings)
	}
}
