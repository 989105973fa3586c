//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo/interop/observe"
	"github.com/silo/silo/interop/siloserve"
)

const (
	brokerName = "broker-a"
	topic      = "orders"
	queues     = 4

	controllerPort, namesrvPort, brokerPort = 9878, 9876, 10911

	// Small segments put cuts and restarts near their ends.
	segmentBytes = 256 << 10
)

// A process runs on a host, and can be started again. Its runs share one log.
type process struct {
	*host
	name, logPath string
	command       func() *exec.Cmd

	// These are of the latest run.
	cmd      *exec.Cmd
	ended    chan struct{}
	expected *atomic.Bool // whether the test has asked it to end
	paused   bool
}

// A server is a controller or a broker.
type server struct {
	*process
	addr, dir string
}

// A cluster is three controllers, three brokers with a name server each, and a host for the clients.
type cluster struct {
	t   *testing.T
	dir string
	// ctx ends at the first failure that is found in the background, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	network              *network
	controllers, brokers []*server
	clientHost           *host
	observer             *observe.Observer

	// group is the latest state that a controller has told.
	group     observe.Group
	failovers int
	// lastMaster outlasts a time without a master.
	lastMaster string
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, network: newNetwork(t, 7), dir: workDir(t)}
	c.ctx, c.fail = context.WithCancelCause(t.Context())
	hosts := c.network.hosts
	c.clientHost = hosts[6]
	c.observer = observe.New(brokerName, c.clientHost)
	t.Cleanup(c.observer.Close)

	controllers, nameServers := addrsAt(hosts[3:6], controllerPort), addrsAt(hosts[:3], namesrvPort)
	for i, h := range hosts[3:6] {
		c.controllers = append(c.controllers, c.startServer(h, fmt.Sprint("controller", i+1), controllerPort,
			"controller", "--listen", h.addr(controllerPort), "--peers", strings.Join(controllers, ","), "--allow", subnet))
	}
	for i, h := range hosts[:3] {
		name := fmt.Sprint("broker", i+1)
		settings := filepath.Join(c.dir, name+".conf")
		must(t, os.WriteFile(settings, []byte(brokerSettings(h, controllers, nameServers)), 0o644))
		c.brokers = append(c.brokers, c.startServer(h, name, brokerPort,
			"serve", "--config", settings, "--namesrv-listen", h.addr(namesrvPort), "--topic", fmt.Sprint(topic, ":", queues)))
	}
	return c
}

// brokerSettings leaves every timing at its default.
func brokerSettings(h *host, controllers, nameServers []string) string {
	return strings.Join([]string{
		"brokerName=" + brokerName,
		"brokerIP1=" + h.ipAddr(),
		"enableControllerMode=true",
		"controllerAddr=" + strings.Join(controllers, ";"),
		"namesrvAddr=" + strings.Join(nameServers, ";"),
		"haAllowedAddresses=" + subnet,
		"flushDiskType=SYNC_FLUSH",
		"cleanFileForciblyEnable=false",
		fmt.Sprint("mappedFileSizeCommitLog=", segmentBytes),
		"maxMessageSize=65536",
		"mappedFileSizeConsumeQueue=20000",
		"maxHashSlotNum=10000",
		"maxIndexNum=40000",
	}, "\n")
}

// workDir returns the directory for the stores and logs. Unless -keep is given, another
// process removes it when the test ends, however it ends.
func workDir(t *testing.T) string {
	if *keep != "" {
		must(t, os.MkdirAll(*keep, 0o755))
	}
	dir, err := os.MkdirTemp(*keep, "silo-chaos-")
	must(t, err)
	dir, err = filepath.Abs(dir)
	must(t, err)
	if *keep != "" {
		t.Log("the stores and logs stay in", dir)
		return dir
	}
	// The first attempt can meet a server that is still dying.
	remover := exec.Command("sh", "-c", `read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }`, dir)
	remover.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	pipe, err := remover.StdinPipe()
	must(t, err)
	must(t, remover.Start())
	t.Cleanup(func() { must(t, errors.Join(pipe.Close(), remover.Wait())) })
	return dir
}

func (c *cluster) startServer(h *host, name string, port int, args ...string) *server {
	dir := filepath.Join(c.dir, name)
	return &server{addr: h.addr(port), dir: dir, process: c.startProcess(h, name, func() *exec.Cmd {
		cmd, err := siloserve.Command(context.Background(), append(args, dir)...)
		must(c.t, err)
		return cmd
	})}
}

func (c *cluster) startProcess(h *host, name string, command func() *exec.Cmd) *process {
	p := &process{host: h, name: name, logPath: filepath.Join(c.dir, name+".log"), command: command}
	c.start(p)
	c.t.Cleanup(func() {
		c.end(p, syscall.SIGKILL)
		if log, _ := os.ReadFile(p.logPath); c.t.Failed() {
			c.t.Logf("the end of the log of %s at %s:\n%s", name, h.ipAddr(), log[max(0, len(log)-3<<10):])
		}
	})
	return p
}

func (c *cluster) start(p *process) {
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(c.t, err)
	defer log.Close()
	cmd, ended, expected := p.command(), make(chan struct{}), new(atomic.Bool)
	cmd.Stderr = log
	must(c.t, p.start(cmd))
	p.cmd, p.ended, p.expected, p.paused = cmd, ended, expected, false
	go func() {
		defer close(ended)
		if _ = cmd.Wait(); !expected.Load() {
			c.fail(fmt.Errorf("%s has ended by itself: %v", p.name, cmd.ProcessState))
		}
	}()
}

// end sends a signal, unless the process has ended, and waits for its end.
func (c *cluster) end(p *process, signal syscall.Signal) {
	p.expected.Store(true)
	_ = p.cmd.Process.Signal(signal)
	select {
	case <-p.ended:
	case <-time.After(patience):
		c.t.Fatalf("%s still runs %v after the signal %q", p.name, patience, signal)
	}
}

func (c *cluster) stopCleanly(s *server) {
	c.end(s.process, syscall.SIGTERM)
	if !s.cmd.ProcessState.Success() {
		c.t.Errorf("after SIGTERM, %s ends with %v", s.name, s.cmd.ProcessState)
	}
}

func (c *cluster) servers() []*server { return slices.Concat(c.controllers, c.brokers) }

// revive starts a server that was killed, and resumes one that is paused.
func (c *cluster) revive(s *server) {
	if s.expected.Load() {
		c.start(s.process)
	} else if s.paused {
		must(c.t, s.cmd.Process.Signal(syscall.SIGCONT))
		s.paused = false
	}
}

// look brings c.group up to date. It fails on the older view of a leader that was deposed.
func (c *cluster) look() error {
	var running []string
	for _, s := range c.controllers {
		if !s.paused {
			running = append(running, s.addr)
		}
	}
	group, err := c.observer.Group(c.ctx, running...)
	if err != nil {
		return err
	}
	if group.MasterEpoch < c.group.MasterEpoch || group.SetEpoch < c.group.SetEpoch {
		return fmt.Errorf("a controller says %+v, after %+v", group, c.group)
	}
	if group.Master != "" && group.Master != c.lastMaster {
		if c.lastMaster != "" {
			c.failovers++
		}
		c.lastMaster = group.Master
	}
	c.group = group
	return nil
}

// whole returns nil if the group has a master that every name server knows, and all brokers are in sync.
func (c *cluster) whole() error {
	if err := c.look(); err != nil {
		return err
	}
	if c.group.Master == "" || len(c.group.InSync) < len(c.brokers) {
		return fmt.Errorf("the group is %+v", c.group)
	}
	for _, s := range c.brokers {
		if master, err := c.observer.RoutedMaster(c.ctx, s.host.addr(namesrvPort), topic); err != nil {
			return err
		} else if master != c.group.Master {
			return fmt.Errorf("the name server of %s has the master %q, and the group is %+v", s.name, master, c.group)
		}
	}
	return nil
}

func (c *cluster) await(what string, check func() error) {
	c.t.Helper()
	c.awaitWithin(patience, what, check)
}

func (c *cluster) awaitWithin(limit time.Duration, what string, check func() error) {
	c.t.Helper()
	err := observe.Await(c.ctx, limit, 20*time.Millisecond, check)
	if err == nil {
		err = context.Cause(c.ctx)
	}
	if err != nil {
		c.t.Fatalf("%s: waiting for %s: %v", now(), what, err)
	}
}

func addrsAt(hosts []*host, port int) (addrs []string) {
	for _, h := range hosts {
		addrs = append(addrs, h.addr(port))
	}
	return addrs
}

func hostsOf(servers ...*server) (hosts []*host) {
	for _, s := range servers {
		hosts = append(hosts, s.host)
	}
	return hosts
}
