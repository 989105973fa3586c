package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/silo/silo/interop/observe"
)

const (
	steadyElectionsRow = "failover/steady/elections"
	steadySetRow       = "failover/steady/set"
	steadyLeadersRow   = "failover/steady/leaders"
	steadySendRow      = "failover/steady/send"
	steadyReadRow      = "failover/steady/read"
	steadyFailedRow    = "failover/steady/failed"

	steadySenders, steadyConsumers = 64, 2
	// Retention keeps the three stores far below this. If it does not, the run fails before the disk is full.
	steadyDiskBytes = 20 << 30
)

var steadyRows = []row{
	{steadyElectionsRow, "Elections of a master at full load", events, []target{{{none: true}}}},
	{steadySetRow, "Changes of the in-sync set at full load", events, nil},
	{steadyLeadersRow, "Changes of the leading controller at full load", events, nil},
	{steadySendRow, "Sends to three brokers in sync", messagesPerSecond, nil},
	{steadyReadRow, "Messages consumed meanwhile", messagesPerSecond, nil},
	{steadyFailedRow, "Failed sends meanwhile", events, nil},
}

// A steadyJob loads three controllers and three brokers as hard as one client can, with no
// fault. Whatever the group then changes is needless.
type steadyJob struct{}

func (steadyJob) rows() []string { return namesOf(steadyRows) }

func (steadyJob) run(ctx context.Context, b *bench, dir string) error {
	if !b.runs(siloPeer) {
		return nil
	}
	log.Printf("failover/steady: loading %s for %v", siloPeer, b.steady)
	hours := make([]string, 24)
	for hour := range hours {
		hours[hour] = fmt.Sprintf("%02d", hour)
	}
	g, err := startGroup(ctx, siloPeer, dir, 3, 3, map[string]string{"fileReservedTime": "0", "deleteWhen": strings.Join(hours, ";")})
	if err != nil {
		return err
	}
	measured, err := loadSteadily(ctx, g, b.steady)
	if err == nil {
		err = measured.record(b, fmt.Sprintf("%d senders and %d consumers for %v", steadySenders, steadyConsumers, b.steady))
	}
	if err == nil && measured[steadyElectionsRow][siloPeer][0] > 0 {
		err = errors.New("there was a needless election")
	}
	g.stop(err)
	return err
}

func loadSteadily(ctx context.Context, g *replicatedGroup, length time.Duration) (figures, error) {
	first, err := g.awaitInSync(ctx)
	if err != nil {
		return nil, err
	}
	load, err := g.startLoad(ctx, steadySenders, 0, steadyConsumers)
	if err != nil {
		return nil, err
	}
	before, err := countsOf(load)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	last, leaderChanges, err := watchGroup(ctx, g, first, length)
	if err != nil {
		return nil, err
	}
	after, err := countsOf(load)
	if err != nil {
		return nil, err
	}
	elapsed := time.Since(start)

	// The epochs count every change, also one that came and went between two looks.
	measured := figures{}
	measured.add(steadyElectionsRow, siloPeer, float64(last.MasterEpoch-first.MasterEpoch))
	measured.add(steadySetRow, siloPeer, float64(last.SetEpoch-first.SetEpoch))
	measured.add(steadyLeadersRow, siloPeer, float64(leaderChanges))
	measured.add(steadySendRow, siloPeer, perSecond(after["acknowledged"]-before["acknowledged"], elapsed))
	measured.add(steadyReadRow, siloPeer, perSecond(after["read"]-before["read"], elapsed))
	measured.add(steadyFailedRow, siloPeer, float64(after["failed"]-before["failed"]))
	return measured, nil
}

func countsOf(load *remote) (map[string]int, error) {
	counts := map[string]int{}
	for _, name := range []string{"acknowledged", "read", "failed"} {
		answer, err := load.call(request{Op: name})
		if err != nil {
			return nil, err
		}
		counts[name] = int(answer.Messages)
	}
	return counts, nil
}

// watchGroup logs each change of the group for some time, and returns its last state.
func watchGroup(ctx context.Context, g *replicatedGroup, last observe.Group, length time.Duration) (_ observe.Group, leaderChanges int, err error) {
	freeAtStart, err := freeBytes(g.dir)
	if err != nil {
		return last, 0, err
	}
	var mostUsed int64
	for end := time.Now().Add(length); time.Now().Before(end); {
		time.Sleep(250 * time.Millisecond)
		var state observe.Group
		if err := g.await(ctx, func() (err error) {
			state, err = g.observer.Group(ctx, g.controllers...)
			return err
		}); err != nil {
			return last, 0, err
		}
		if state.Leader != last.Leader {
			leaderChanges++
		}
		if state.Leader != last.Leader || state.MasterEpoch != last.MasterEpoch || state.SetEpoch != last.SetEpoch {
			log.Printf("failover/steady: the group has changed to %+v", state)
		}
		last = state

		free, err := freeBytes(g.dir)
		if err != nil {
			return last, 0, err
		}
		if mostUsed = max(mostUsed, freeAtStart-free); mostUsed > min(steadyDiskBytes, freeAtStart/2) {
			return last, 0, fmt.Errorf("the disk has lost %d of its %d free MiB; choose a -dir with more room", mostUsed>>20, freeAtStart>>20)
		}
	}
	log.Printf("failover/steady: the stores took up to %d MiB", mostUsed>>20)
	return last, leaderChanges, nil
}

func freeBytes(dir string) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	return int64(disk.Bavail) * int64(disk.Bsize), err //nolint:unconvert // the types differ between systems
}
