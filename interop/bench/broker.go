package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// brokerJVM starts small and is not paged in beforehand, so that the broker's
// memory is what it uses and not what it was given.
var brokerJVM = []string{"-Xms256m", "-Xmn128m", "-Xmx2g", "-XX:+UseParallelGC"}

// A brokerJob loads each broker through RocketMQ's Java client. One broker's
// rounds follow each other, so that work which it puts off is counted in the next.
type brokerJob struct{}

// A broker is a running one, with its name server.
type broker struct {
	settings, addr, namesrvAddr string
	pid                         int
	kill                        func()
	profiler                    profiler
}

// A brokerSetup says how to start either broker.
type brokerSetup struct {
	sync     bool
	jvm      []string // for RocketMQ
	pprofDir string   // for Silo
}

var brokerStarts = map[string]func(ctx context.Context, dir string, setup brokerSetup) (broker, error){
	siloPeer: startSiloBroker, rocketMQPeer: startRocketMQBroker, barePeer: startBareBroker,
}

func (brokerJob) rows() []string { return []string{sendRow, pullRow, brokerMemoryRow} }

func (brokerJob) run(ctx context.Context, b *bench, dir string) error {
	for _, peer := range []string{siloPeer, rocketMQPeer} {
		if !b.runs(peer) {
			continue
		}
		log.Printf("%s: starting %s", sendRow, peer)
		syscall.Sync()
		server, err := brokerStarts[peer](ctx, filepath.Join(dir, peer), brokerSetup{jvm: brokerJVM})
		if err == nil {
			err = loadBroker(ctx, b, peer, server)
			server.kill()
		}
		if err = errors.Join(err, os.RemoveAll(filepath.Join(dir, peer))); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
	}
	return nil
}

func startSiloBroker(ctx context.Context, dir string, setup brokerSetup) (broker, error) {
	flush := flushDiskType(setup.sync)
	s, err := siloserve.Start(ctx, siloserve.Config{Dir: dir, Settings: map[string]string{"flushDiskType": flush}, Flags: pprofFlags(setup.pprofDir)})
	if err != nil {
		return broker{}, err
	}
	return broker{"flushDiskType=" + flush, s.BrokerAddr, s.NamesrvAddr, s.Pid, s.Kill, profiler{s.HTTPAddr, setup.pprofDir}}, nil
}

func startRocketMQBroker(ctx context.Context, dir string, setup brokerSetup) (broker, error) {
	names, err := rocketmq.StartNameServer(ctx, rocketmq.Config{Version: rocketmq.ServerV5})
	if err != nil {
		return broker{}, err
	}
	config := mapped.config(setup.sync)
	config.Version, config.JVMFlags = rocketmq.ServerV5, setup.jvm
	config.Settings["timerWheelEnable"] = "false" // these rows send no timers
	settings := describe(config)
	config.Settings["transactionMetricFlushInterval"] = "1000" // a thread spins until this has first passed
	config.Settings["namesrvAddr"] = names.Addr
	s, err := rocketmq.StartBroker(ctx, dir, config)
	if err != nil {
		names.Kill()
		return broker{}, err
	}
	return broker{settings: settings, addr: s.Addr, namesrvAddr: names.Addr, pid: s.Pid(), kill: func() { s.Kill(); names.Kill() }}, nil
}

func loadBroker(ctx context.Context, b *bench, peer string, server broker) error {
	load := newLoad(1024, 16, 64)
	client, stop, err := startJavaClient(ctx, rocketmq.ServerV5, "silo.client.BenchClient", server.namesrvAddr, load.Topic, strconv.Itoa(load.Queues))
	if err != nil {
		return err
	}
	defer stop()

	// A round of pulls reads what the warm-up has sent.
	const warmUpRounds = 4
	sends := b.scaled(800, 1) * load.Queues
	pulls := part(load, 0, warmUpRounds*sends)
	var sent, pulled, memory []float64
	for round := -warmUpRounds; round < b.rounds; round++ {
		spent, err := spend(client, request{Op: "send", Load: part(load, (round+warmUpRounds)*sends, sends)}, server.pid)
		if err != nil {
			return err
		}
		if round >= 0 {
			sent, memory = append(sent, perSecond(sends, spent.cpu)), append(memory, spent.peakMiB)
		}
	}
	for round := -warmUpRounds; round < b.rounds && b.wants(pullRow, brokerMemoryRow); round++ {
		spent, err := spend(client, request{Op: "pull", Load: pulls}, server.pid)
		if err != nil {
			return err
		}
		if round >= 0 {
			pulled, memory[round] = append(pulled, perSecond(pulls.Messages, spent.cpu)), max(memory[round], spent.peakMiB)
		}
	}
	of := func(values []float64) series { return series{Peer: peer, Settings: server.settings, Values: values} }
	return errors.Join(b.record(sendRow, of(sent)), b.record(pullRow, of(pulled)), b.record(brokerMemoryRow, of(memory)))
}

// startJavaClient starts the JVM that loads a server. stop kills it, and removes its home.
func startJavaClient(ctx context.Context, version rocketmq.Version, class string, args ...string) (client *remote, stop func(), err error) {
	home, err := os.MkdirTemp("", "silo-jvm-")
	if err != nil {
		return nil, nil, err
	}
	cmd, err := rocketmq.Command(ctx, version, home, []string{"-Xms512m", "-Xmx512m", "-XX:+UseParallelGC"}, class, args...)
	if err == nil {
		client, err = startRemote(cmd)
	}
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(home))
	}
	return client, func() { client.Kill(); _ = os.RemoveAll(home) }, nil
}

// A cost is what some work has taken of a server's processes.
type cost struct {
	elapsed, cpu time.Duration
	peakMiB      float64 // of anonymous memory
}

// spend has the client do some work.
func spend(client *remote, work request, pids ...int) (spent cost, err error) {
	before, err := total(pids, cpuTime)
	if err != nil {
		return cost{}, err
	}
	spent.peakMiB, err = peakDuring(pids, func() error {
		start := time.Now()
		_, err := client.call(work)
		spent.elapsed = time.Since(start)
		return err
	})
	if err != nil {
		return cost{}, err
	}
	after, err := total(pids, cpuTime)
	spent.cpu = after - before
	return spent, err
}
