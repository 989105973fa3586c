package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/server/remoting/wire"
)

// A Controller is one node of RocketMQ's DLedger controller, in a JVM of its own.
type Controller struct {
	Addr string // on 127.0.0.1, for brokers, mqadmin and the other nodes

	config Config
	fixed  Settings
	jvm    *jvm
}

// Controllers are all nodes of one controller.
type Controllers []*Controller

// StartControllers starts that many nodes on free ports, with their logs under dir, and returns
// once one of them leads. The version must be [ServerV5]. The caller must call Kill. The JVMs
// are also killed when ctx ends.
func StartControllers(ctx context.Context, dir string, nodes int, config Config) (Controllers, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	all := make(Controllers, nodes)
	peers := make([]string, nodes)
	for i := range all {
		port, err := FreePort()
		if err != nil {
			return nil, err
		}
		id := "n" + strconv.Itoa(i)
		peers[i] = id + "-" + address(port)
		all[i] = &Controller{Addr: address(port), config: config, fixed: Settings{
			"controllerDLegerGroup": "controllers", "controllerDLegerSelfId": id,
			"controllerStorePath": filepath.Join(dir, id), "bindAddress": loopback,
			// These are the defaults. Any other would open a second port, or send metrics.
			"controllerType": "DLedger", "metricsExporterType": "DISABLE",
		}}
	}
	errs := make([]error, nodes)
	var starts sync.WaitGroup
	for i, node := range all {
		node.fixed["controllerDLegerPeers"] = strings.Join(peers, ";")
		starts.Go(func() { errs[i] = node.Start(ctx) })
	}
	starts.Wait()
	if err = errors.Join(errs...); err == nil {
		_, err = all.AwaitLeader(ctx)
	}
	if err != nil {
		all.Kill()
		return nil, err
	}
	return all, nil
}

// Addr returns the value of a broker's setting controllerAddr.
func (all Controllers) Addr() string {
	addrs := make([]string, len(all))
	for i, node := range all {
		addrs[i] = node.Addr
	}
	return strings.Join(addrs, ";")
}

// AwaitLeader returns the node that leads, as soon as one serves brokers.
func (all Controllers) AwaitLeader(ctx context.Context) (*Controller, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		for _, node := range all {
			if node.leads(ctx) {
				return node, nil
			}
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for a leader among the controllers %s: %w", all.Addr(), ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Kill kills every node.
func (all Controllers) Kill() {
	for _, node := range all {
		node.Kill()
	}
}

// leads asks what only a leader answers. A node calls itself the leader somewhat earlier.
func (c *Controller) leads(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // the node may be stopped
	defer cancel()
	client := wire.NewServer(wire.Config{Logger: slog.New(slog.DiscardHandler)})
	defer client.Close()
	peer, err := client.Dial(ctx, c.Addr, nil)
	if err != nil {
		return false
	}
	answer, err := peer.Ask(ctx, wire.Command{Code: wire.InSyncSets, Body: []byte(`["broker-a"]`)})
	return err == nil && answer.Err() == nil
}

// Start starts a node again after Kill, with its address and its log. It returns once the node listens.
func (c *Controller) Start(ctx context.Context) error {
	// The default would map a file of 1 GiB.
	j, err := startServer(ctx, serverDriver, "controller", c.config, Settings{"mappedFileSize": "4194304"}, c.fixed)
	if err == nil {
		c.jvm = j
	}
	return err
}

// Kill sends SIGKILL and waits for the JVM to end. If it has ended, Kill does nothing.
func (c *Controller) Kill() {
	if c.jvm != nil {
		c.jvm.kill()
	}
}

// Signal sends a signal to the JVM, such as SIGSTOP or SIGCONT. It does not wait for the effect.
func (c *Controller) Signal(signal os.Signal) error { return c.jvm.cmd.Process.Signal(signal) }

// Pid returns the JVM's process id.
func (c *Controller) Pid() int { return c.jvm.cmd.Process.Pid }
