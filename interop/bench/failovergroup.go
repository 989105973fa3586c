package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/interop/observe"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

const (
	groupName   = "broker-a"
	groupQueues = 16
	// groupPatience outlasts the 30 seconds after which a RocketMQ replica looks for its master again.
	groupPatience = 2 * time.Minute
)

// A replicatedGroup is one peer's controllers and brokers on loopback. Its name server is
// RocketMQ's for either peer, so that only failover is compared.
type replicatedGroup struct {
	peer, dir   string
	settings    map[string]string // the brokers' own, beyond those that make them a group
	names       *rocketmq.NameServer
	controllers []string
	brokers     []*groupBroker
	observer    *observe.Observer
	stops       []func()
}

// A groupBroker keeps its directory and its address when it is started again.
type groupBroker struct {
	name, addr string
	port, pid  int
	kill       func()
}

// startGroup returns once all brokers are in sync and have the topic.
func startGroup(ctx context.Context, peer, dir string, controllers, brokers int, settings map[string]string) (_ *replicatedGroup, err error) {
	g := &replicatedGroup{peer: peer, dir: filepath.Join(dir, peer), settings: settings, observer: observe.New(groupName, nil)}
	defer func() {
		if err != nil {
			g.stop(err)
		}
	}()
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return nil, err
	}
	if g.names, err = rocketmq.StartNameServer(ctx, rocketmq.Config{Version: rocketmq.ServerV5}); err != nil {
		return nil, err
	}
	g.stops = append(g.stops, g.names.Kill)
	if err := g.startControllers(ctx, controllers); err != nil {
		return nil, err
	}
	for i := range brokers {
		port, err := rocketmq.FreePort()
		if err != nil {
			return nil, err
		}
		b := &groupBroker{name: fmt.Sprint("broker", i+1), addr: onLoopback(port), port: port}
		if err := g.startBroker(ctx, b); err != nil {
			return nil, err
		}
		g.brokers, g.stops = append(g.brokers, b), append(g.stops, func() { b.kill() })
		if _, err := g.awaitInSync(ctx); err != nil {
			return nil, err
		}
		if err := g.await(ctx, func() error { return g.observer.CreateTopic(ctx, b.addr, topic, groupQueues) }); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func onLoopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func (g *replicatedGroup) startControllers(ctx context.Context, nodes int) error {
	if g.peer == rocketMQPeer {
		all, err := rocketmq.StartControllers(ctx, g.dir, nodes, rocketmq.Config{Version: rocketmq.ServerV5, JVMFlags: brokerJVM})
		if err == nil {
			g.controllers, g.stops = strings.Split(all.Addr(), ";"), append(g.stops, all.Kill)
		}
		return err
	}
	for range nodes {
		port, err := rocketmq.FreePort()
		if err != nil {
			return err
		}
		g.controllers = append(g.controllers, onLoopback(port))
	}
	for i, addr := range g.controllers {
		_, kill, err := g.startSilo(ctx, "controller", fmt.Sprint("controller", i+1), "--listen", addr, "--peers", strings.Join(g.controllers, ","))
		if err != nil {
			return err
		}
		g.stops = append(g.stops, kill)
	}
	return nil
}

func (g *replicatedGroup) startBroker(ctx context.Context, b *groupBroker) error {
	settings := map[string]string{
		"brokerName": groupName, "brokerIP1": "127.0.0.1", "listenPort": strconv.Itoa(b.port), "namesrvAddr": g.names.Addr,
		"enableControllerMode": "true", "controllerAddr": strings.Join(g.controllers, ";"),
	}
	maps.Copy(settings, g.settings)
	if g.peer == rocketMQPeer {
		// A new broker spins until this has passed once, which would slow the next trial down.
		settings["transactionMetricFlushInterval"] = "1000"
		config := rocketmq.Config{Version: rocketmq.ServerV5, JVMFlags: brokerJVM, Settings: settings}
		java, err := rocketmq.StartBroker(ctx, filepath.Join(g.dir, b.name), config)
		if err == nil {
			b.pid, b.kill = java.Pid(), java.Kill
		}
		return err
	}
	var text strings.Builder
	for key, value := range settings {
		fmt.Fprintf(&text, "%s=%s\n", key, value)
	}
	path := filepath.Join(g.dir, b.name+".conf")
	if err := os.WriteFile(path, []byte(text.String()), 0o644); err != nil {
		return err
	}
	pid, kill, err := g.startSilo(ctx, "serve", b.name, "--config", path)
	if err == nil {
		b.pid, b.kill = pid, kill
	}
	return err
}

// startSilo runs a command on the directory with that name, and keeps its log beside that.
func (g *replicatedGroup) startSilo(ctx context.Context, command, name string, flags ...string) (pid int, kill func(), err error) {
	dir := filepath.Join(g.dir, name)
	cmd, err := siloserve.Command(ctx, append([]string{command, dir}, flags...)...)
	if err != nil {
		return 0, nil, err
	}
	logFile, err := os.OpenFile(dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return 0, nil, err
	}
	defer logFile.Close()
	cmd.Stderr = logFile
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	return cmd.Process.Pid, func() { _, _ = cmd.Process.Kill(), cmd.Wait() }, nil
}

// startLoad starts a JVM that sends and consumes until the group stops, and waits for its first acknowledgement.
func (g *replicatedGroup) startLoad(ctx context.Context, senders int, pause time.Duration, consumers int) (*remote, error) {
	load, stop, err := startJavaClient(ctx, rocketmq.ServerV5, "silo.client.FailoverLoad",
		g.names.Addr, topic, strconv.Itoa(senders), fmt.Sprint(pause.Milliseconds()), strconv.Itoa(consumers))
	if err != nil {
		return nil, err
	}
	g.stops = append(g.stops, stop)
	return load, g.awaitSends(ctx, load)
}

// awaitSends waits until one more send is acknowledged.
func (g *replicatedGroup) awaitSends(ctx context.Context, load *remote) error {
	before, err := load.call(request{Op: "acknowledged"})
	if err != nil {
		return err
	}
	return g.await(ctx, func() error {
		now, err := load.call(request{Op: "acknowledged"})
		if err == nil && now.Messages == before.Messages {
			err = errors.New("no send is acknowledged")
		}
		return err
	})
}

// awaitInSync waits until the group has a master, and all its brokers are in sync.
func (g *replicatedGroup) awaitInSync(ctx context.Context) (state observe.Group, err error) {
	err = g.await(ctx, func() (err error) {
		if state, err = g.observer.Group(ctx, g.controllers...); err == nil && (state.Master == "" || len(state.InSync) < len(g.brokers)) {
			err = fmt.Errorf("not all %d brokers are in sync: %+v", len(g.brokers), state)
		}
		return err
	})
	return state, err
}

func (g *replicatedGroup) await(ctx context.Context, check func() error) error {
	return observe.Await(ctx, groupPatience, 50*time.Millisecond, check)
}

// stop kills all processes. After a failure, it shows the ends of Silo's logs, which are about to be removed.
func (g *replicatedGroup) stop(failure error) {
	logs, _ := filepath.Glob(filepath.Join(g.dir, "*.log"))
	for _, path := range logs {
		if text, _ := os.ReadFile(path); failure != nil {
			log.Printf("the end of %s:\n%s", filepath.Base(path), text[max(0, len(text)-4<<10):])
		}
	}
	for _, stop := range slices.Backward(g.stops) {
		stop()
	}
	g.observer.Close()
}
