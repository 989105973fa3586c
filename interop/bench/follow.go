package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

const (
	followSendRow    = "follow/send"
	followSendCPURow = "follow/send/cpu"
	followOwnCPURow  = "follow/own/cpu"
	followLagRow     = "follow/lag"
)

var followRows = []row{
	{followSendRow, "Sends while a backup follows", messagesPerSecond, []target{versus(noBackupPeer, 0.9)}},
	{followSendCPURow, "Sends for the broker's CPU time, followed", messagesPerCPUSecond, []target{versus(noBackupPeer, 1/1.1)}},
	{followOwnCPURow, "Sends for the follower's CPU time", messagesPerCPUSecond, nil},
	{followLagRow, "The follower's longest lag", milliseconds, nil},
}

// A followJob loads one broker in turns with and without silo backup --follow.
type followJob struct{}

func (followJob) rows() []string { return namesOf(followRows) }

func (followJob) run(ctx context.Context, b *bench, dir string) error {
	if !b.runs(siloPeer) {
		return nil
	}
	log.Printf("%s: starting %s", followSendRow, siloPeer)
	store, dest := filepath.Join(dir, "store"), filepath.Join(dir, "backup")
	server, err := startSiloBroker(ctx, store, brokerSetup{})
	if err != nil {
		return err
	}
	defer server.kill()
	load := part(newLoad(1024, 16, 64), 0, b.scaled(200_000, 64))
	client, stop, err := startJavaClient(ctx, rocketmq.ServerV5, "silo.client.BenchClient", server.namesrvAddr, load.Topic, strconv.Itoa(load.Queues))
	if err != nil {
		return err
	}
	defer stop()
	send := func() (cost, error) {
		syscall.Sync()
		load.First += load.Messages
		return spend(client, request{Op: "send", Load: load}, server.pid)
	}
	for range 2 { // to warm the JVM up
		if _, err := send(); err != nil {
			return err
		}
	}

	measured := figures{}
	for turn := range 2 * b.rounds {
		peer := noBackupPeer
		var spent cost
		// In the order ABBA, so that a drift of the machine favours neither.
		if (turn+1)&2 == 0 {
			spent, err = send()
		} else {
			var f following
			f, err = whileFollowed(ctx, store, dest, send)
			peer, spent = siloPeer, f.broker
			measured.add(followOwnCPURow, peer, perSecond(load.Messages, f.cpu))
			measured.add(followLagRow, peer, 1000*f.lagSeconds)
		}
		if err != nil {
			return err
		}
		measured.add(followSendRow, peer, perSecond(load.Messages, spent.elapsed))
		measured.add(followSendCPURow, peer, perSecond(load.Messages, spent.cpu))
	}
	return measured.record(b, server.settings)
}

// following is what a round with a follower has taken.
type following struct {
	broker     cost
	cpu        time.Duration // of the follower, until it has copied the round and ended
	lagSeconds float64       // the most that its metrics showed
}

// whileFollowed calls send once a new follower has caught up.
func whileFollowed(ctx context.Context, store, dest string, send func() (cost, error)) (f following, err error) {
	cmd, err := siloserve.Command(ctx, "backup", store, dest, "--follow", "--json", "--http", "127.0.0.1:0")
	if err != nil {
		return f, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return f, err
	}
	if err := cmd.Start(); err != nil {
		return f, err
	}
	var before time.Duration
	defer func() {
		if err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
			err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
			return
		}
		f.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime() - before
	}()
	var caughtUp struct{ HTTPAddr string }
	if err := json.NewDecoder(reports).Decode(&caughtUp); err != nil {
		return f, err
	}
	if before, err = cpuTime(cmd.Process.Pid); err != nil {
		return f, err
	}

	sent := make(chan error, 1)
	go func() {
		var err error
		f.broker, err = send()
		sent <- err
	}()
	for sending := true; sending; {
		select {
		case failure := <-sent:
			err, sending = errors.Join(err, failure), false
		case <-time.After(230 * time.Millisecond): // out of step with the follower's interval
		}
		lag, failure := siloserve.ReadMetric(caughtUp.HTTPAddr, "silo_backup_lag_seconds")
		f.lagSeconds, err = max(f.lagSeconds, lag), errors.Join(err, failure)
	}
	return f, err
}
