package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/silo/silo/interop/observe"
)

const (
	failoverKillRow = "failover/kill"
	failoverStopRow = "failover/stop"

	// scanPeriod is how often RocketMQ's controller looks for silent brokers.
	scanPeriod = 5 * time.Second
)

var failoverRows = []row{
	{failoverKillRow, "Failover after SIGKILL", milliseconds, []target{versusBest(rocketMQPeer, 1)}},
	{failoverStopRow, "Failover after SIGSTOP", milliseconds, beatsRocketMQ(3)},
}

// A failoverJob signals the master of a pair, and times how long the name server takes to have
// the other broker as the master. Only a killed broker is started again between trials.
type failoverJob struct{}

func (failoverJob) rows() []string { return namesOf(failoverRows) }

func (failoverJob) run(ctx context.Context, b *bench, dir string) error {
	for _, peer := range []string{siloPeer, rocketMQPeer} {
		if !b.runs(peer) {
			continue
		}
		log.Print("failover: starting ", peer)
		g, err := startGroup(ctx, peer, dir, 1, 2, nil)
		if err == nil {
			err = timeFailovers(ctx, b, g)
			g.stop(err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
	}
	return nil
}

func timeFailovers(ctx context.Context, b *bench, g *replicatedGroup) error {
	load, err := g.startLoad(ctx, 1, 10*time.Millisecond, 0)
	if err != nil {
		return err
	}
	// SIGSTOP goes first, so that both JVMs have been promoted before the trials that are over in milliseconds.
	for _, row := range []string{failoverStopRow, failoverKillRow} {
		if !b.wants(row) {
			continue
		}
		var millis []float64
		for trial := range b.trials {
			// The trials are spread over the period, or each would meet the peers' timers at the same point.
			delay := time.Duration((float64(trial) + rand.Float64()) / float64(b.trials) * float64(scanPeriod))
			took, err := failOver(ctx, g, load, row, delay)
			if err != nil {
				return fmt.Errorf("%s, trial %d: %w", row, trial+1, err)
			}
			log.Printf("%s: %s: trial %d took %v", row, g.peer, trial+1, took.Round(100*time.Microsecond))
			millis = append(millis, float64(took)/float64(time.Millisecond))
		}
		if err := b.record(row, series{Peer: g.peer, Values: millis}); err != nil {
			return err
		}
	}
	return nil
}

// failOver plays one trial, and leaves both brokers running.
func failOver(ctx context.Context, g *replicatedGroup, load *remote, row string, delay time.Duration) (time.Duration, error) {
	if _, err := g.awaitInSync(ctx); err != nil {
		return 0, err
	}
	if err := g.awaitSends(ctx, load); err != nil {
		return 0, err
	}
	time.Sleep(delay)
	state, err := g.awaitInSync(ctx)
	if err != nil {
		return 0, err
	}
	master, successor := g.brokers[0], g.brokers[1]
	if state.Master != master.addr {
		master, successor = successor, master
	}
	if err := awaitRoute(ctx, g, master); err != nil {
		return 0, err
	}

	signal := syscall.SIGKILL
	if row == failoverStopRow {
		signal = syscall.SIGSTOP
	}
	start := time.Now()
	if err := syscall.Kill(master.pid, signal); err != nil {
		return 0, err
	}
	err = awaitRoute(ctx, g, successor)
	took := time.Since(start)
	if err != nil {
		return 0, err
	}

	if signal == syscall.SIGSTOP {
		err = syscall.Kill(master.pid, syscall.SIGCONT)
	} else {
		master.kill()
		err = g.startBroker(ctx, master)
	}
	// A new master that took no send would not count. RocketMQ also mishandles an epoch without messages.
	return took, errors.Join(err, g.awaitSends(ctx, load))
}

// awaitRoute waits until the name server has a broker as the master.
func awaitRoute(ctx context.Context, g *replicatedGroup, want *groupBroker) error {
	return observe.Await(ctx, groupPatience, 2*time.Millisecond, func() error {
		master, err := g.observer.RoutedMaster(ctx, g.names.Addr, topic)
		if err == nil && master != want.addr {
			err = fmt.Errorf("the name server has the master %q, not %s", master, want.addr)
		}
		return err
	})
}
