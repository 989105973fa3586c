package clustersim

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/test/wiretest"
)

const (
	// patience is how long the cluster may take for anything once nothing is wrong any more.
	patience     = time.Minute
	pollInterval = 200 * time.Millisecond
	adminTimeout = time.Second
)

// admin asks what mqadmin would ask.
type admin struct {
	*client
	world  *world
	leader atomic.Int64 // the controller to try first
}

func newAdmin(w *world, host netip.Addr) *admin {
	return &admin{client: newClient(w, host, nil), world: w}
}

// leadingController returns the controller that has last answered as the leader.
func (a *admin) leadingController() *node {
	return a.world.controllers[int(a.leader.Load())%len(a.world.controllers)]
}

// askLeader returns the last refusal if no controller leads.
func (a *admin) askLeader(timeout time.Duration, request wire.Command) (answer *wire.Command) {
	for range a.world.controllers {
		answer = a.ask(a.world.ctx, a.leadingController().address, timeout, request)
		if answer.Code != noAnswer && answer.Code != wire.NotLeader {
			break
		}
		a.leader.Add(1)
	}
	return answer
}

// group is what the controller says of the brokers.
type group struct {
	master   *node
	masterID string
	InSync   []int64 `json:"syncStateSet"`
}

// group returns an error, together with the in-sync set, if there is no master.
func (a *admin) group() (g group, err error) {
	answer := a.askLeader(adminTimeout, wiretest.Request(wire.ReplicaInfo, "", "brokerName", brokerName))
	if err := answer.Err(); err != nil {
		return g, fmt.Errorf("asking the controllers: %w", err)
	}
	if err := json.Unmarshal(answer.Body, &g); err != nil {
		return g, err
	}
	i := slices.IndexFunc(a.world.brokers, func(n *node) bool { return n.address == answer.Fields.Get("masterAddress") })
	if i < 0 {
		return g, errors.New("there is no master")
	}
	g.master, g.masterID = a.world.brokers[i], answer.Fields.Get("masterBrokerId")
	return g, nil
}

// master returns the first broker if there is none.
func (a *admin) master() *node {
	if g, err := a.group(); err == nil {
		return g.master
	}
	return a.world.brokers[0]
}

func (a *admin) switchMaster(choice int) {
	g, err := a.group()
	others := slices.DeleteFunc(g.InSync, func(id int64) bool { return fmt.Sprint(id) == g.masterID })
	if err != nil || len(others) == 0 {
		return
	}
	id := others[choice%len(others)]
	answer := a.askLeader(10*time.Second, wiretest.Request(wire.ElectMaster, "",
		"clusterName", clusterName, "brokerName", brokerName, "brokerId", id, "designateElect", true))
	a.world.trace.add("admin", "electing id %d: code %d %s", id, answer.Code, answer.Remark)
}

// history is what a broker says of its log.
type history struct {
	End    int64 `json:"maxOffset"`
	Epochs []struct {
		Number int   `json:"epoch"`
		Start  int64 `json:"startOffset"`
	} `json:"epochList"`
}

func (a *admin) history(n *node) (h history, err error) {
	answer := a.ask(a.world.ctx, n.address, adminTimeout, wiretest.Request(wire.BrokerEpochs, ""))
	if err := answer.Err(); err != nil {
		return h, fmt.Errorf("asking %v for its epochs: %w", n, err)
	}
	return h, json.Unmarshal(answer.Body, &h)
}

// await returns the last error of a check that does not pass in time.
func (w *world) await(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || !notify.Sleep(w.ctx, pollInterval) {
			return fmt.Errorf("after %v without a fault: %w", limit, err)
		}
	}
}

// awaitWhole waits until every broker is in the in-sync set, and has caught up with the master.
func (w *world) awaitWhole() error {
	err := w.await(patience, w.checkWhole)
	if err == nil {
		return nil
	}
	// A replica may be stuck because it can't tell where its log parted from the master's.
	if _, cause := w.commonLog(); errors.Is(cause, errDiverged) {
		return fmt.Errorf("%w; %w", err, cause)
	}
	return err
}

func (w *world) checkWhole() error {
	g, err := w.admin.group()
	if err != nil {
		return err
	}
	if len(g.InSync) != len(w.brokers) {
		return fmt.Errorf("the in-sync set of %v is %v", g.master, g.InSync)
	}
	lead, err := w.admin.history(g.master)
	if err != nil {
		return err
	}
	for _, n := range without(w.brokers, g.master) {
		if h, err := w.admin.history(n); err != nil {
			return err
		} else if h.End < lead.End {
			return fmt.Errorf("%v has the log up to %d, and its master %v up to %d", n, h.End, g.master, lead.End)
		}
	}
	return nil
}

// awaitOtherMaster gives up after a while: the set may have no other member.
func (w *world) awaitOtherMaster(old *node) {
	_ = w.await(2*w.timeout+2*time.Second, func() error {
		g, err := w.admin.group()
		if g.master == old {
			return errors.New("the master is the same")
		}
		return err
	})
}
