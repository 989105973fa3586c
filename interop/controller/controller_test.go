package controller

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// controller is the running nodes of Silo's or RocketMQ's controller.
type controller struct {
	kind  kind
	addrs []string
	pids  []int
}

func startController(t *testing.T, k kind) *controller {
	c := &controller{kind: k}
	if k == java {
		nodes, err := rocketmq.StartControllers(t.Context(), t.TempDir(), *controllerNodes, javaConfig(rocketmq.Settings{
			"scanNotActiveBrokerInterval": "200", "scanInactiveMasterInterval": "1000",
		}))
		must(t, err)
		t.Cleanup(nodes.Kill)
		for _, node := range nodes {
			c.addrs, c.pids = append(c.addrs, node.Addr), append(c.pids, node.Pid())
		}
		return c
	}
	for range *controllerNodes {
		c.addrs = append(c.addrs, fmt.Sprint("127.0.0.1:", freePort(t)))
	}
	for _, addr := range c.addrs {
		cmd, err := siloserve.Command(t.Context(), "controller", t.TempDir(), "--listen", addr)
		must(t, err)
		if len(c.addrs) > 1 {
			cmd.Args = append(cmd.Args, "--peers", strings.Join(c.addrs, ","))
		}
		cmd.Stderr = siloserve.LogOnFailure(t, "the controller at "+addr)
		must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the end of the context has killed it
		c.pids = append(c.pids, cmd.Process.Pid)
	}
	await(t, func() error {
		_, err := c.state("any")
		return err
	})
	return c
}

func freePort(t *testing.T) int {
	port, err := rocketmq.FreePort()
	must(t, err)
	return port
}

func (c *controller) leader() (string, error) {
	answer, err := ask(c.addrs[0], wire.ControllerMetadata, "")
	if err != nil {
		return "", err
	}
	if addr := answer.Fields.Get("controllerLeaderAddress"); addr != "" {
		return addr, nil
	}
	return "", errors.New("the controller has no leader")
}

// groupState is what the controller knows of one group.
type groupState struct {
	MasterAddress     string
	MasterEpoch       int
	InSyncReplicas    []replicaState
	NotInSyncReplicas []replicaState
}

type replicaState struct {
	BrokerID      int64
	BrokerAddress string
	Alive         bool
}

func (c *controller) state(brokerName string) (groupState, error) {
	leader, err := c.leader()
	if err != nil {
		return groupState{}, err
	}
	all, err := askFor[struct{ ReplicasInfoTable map[string]groupState }](leader, wire.InSyncSets, fmt.Sprintf("[%q]", brokerName))
	return all.ReplicasInfoTable[brokerName], err
}

// pause returns once the child processes have stopped. Call resume even if the test fails.
func pause(t *testing.T, pids ...int) (resume func()) {
	t.Helper()
	for _, pid := range pids {
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
		_, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil)
		must(t, err)
	}
	return func() {
		for _, pid := range pids {
			must(t, syscall.Kill(pid, syscall.SIGCONT))
		}
	}
}
