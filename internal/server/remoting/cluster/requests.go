package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/remoting"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/internal/store/replication"
)

// This file has a broker's requests to its controller.

// group is a controller's view of a group. masterID is 0 if it has no master.
type group struct {
	epoch      int
	masterID   int64
	masterAddr string
	set        replication.Set
}

func decodeBody(answer *wire.Command, v any) error {
	document, err := jsonfile.Parse(answer.Body)
	if err == nil {
		err = document.Decode(v)
	}
	if err != nil {
		return fmt.Errorf("the controller's answer can't be read: %w", err)
	}
	return nil
}

func decodeSet(answer *wire.Command) (replication.Set, error) {
	var body remoting.InSyncSet
	err := decodeBody(answer, &body)
	slices.Sort(body.IDs)
	return replication.Set{Members: body.IDs, Epoch: body.Epoch}, err
}

// request returns a request that names the broker's group.
func (m *Member) request(code wire.Code, fields ...wire.Field) wire.Command {
	return wire.Command{Code: code, Fields: append(fields, wire.Text("clusterName", m.Broker.Cluster), wire.Text("brokerName", m.Broker.Name))}
}

// call returns the leader's response. If that is not a success, the error is a *wire.Error.
func (m *Member) call(ctx context.Context, request wire.Command) (*wire.Command, error) {
	answer, err := m.controllers.ask(ctx, request, controllerTimeout)
	if err != nil {
		return nil, err
	}
	return answer, answer.Err()
}

func (m *Member) fetchGroup(ctx context.Context) (g group, err error) {
	answer, err := m.call(ctx, m.request(wire.ReplicaInfo))
	if err != nil {
		return g, err
	}
	master := remoting.ReadGroupMaster(answer.Fields)
	g.epoch, g.masterID, g.masterAddr = master.Epoch, master.ID, master.Address
	g.set, err = decodeSet(answer)
	return g, err
}

// noCandidate in a request for an election lets the controller clear a dead master even if it can elect nobody.
const noCandidate = -1

func (m *Member) electRequest(id int64, designate bool) wire.Command {
	return m.request(wire.ElectMaster, wire.Int("brokerId", id), wire.Bool("designateElect", designate))
}

// Elect is [core.Controller.Elect].
func (m *Member) Elect(ctx context.Context, id int64) (masterEpoch int, err error) {
	const timeout = 5 * time.Second // Silo's controller drains the master first
	answer, err := m.controllers.ask(ctx, m.electRequest(id, true), timeout)
	if err == nil && answer.Code == wire.SystemError { // the election may still happen
		err = answer.Err()
	}
	if err != nil {
		return 0, fault.New(core.ErrUnavailable, "%v", err)
	}
	if answer.Code != wire.MasterStillExists && answer.Err() != nil {
		return 0, fault.Invalid("the controller does not elect broker %d, which must be alive and in the in-sync set: %v", id, answer.Err())
	}
	return remoting.ReadGroupMaster(answer.Fields).Epoch, nil
}

func (m *Member) alterSet(ctx context.Context, masterEpoch int, wanted replication.Set) (replication.Set, error) {
	request := m.request(wire.AlterInSyncSet, wire.Int("masterBrokerId", m.id.Load()), wire.Int("masterEpoch", masterEpoch))
	request.Body = remoting.Encode(remoting.InSyncSet{IDs: wanted.Members, Epoch: wanted.Epoch})
	answer, err := m.call(ctx, request)
	if err != nil {
		return replication.Set{}, err
	}
	return decodeSet(answer)
}

// liveBrokers returns the addresses of the group's brokers that the controller takes for alive, by id.
func (m *Member) liveBrokers(ctx context.Context) (map[int64]string, error) {
	answer, err := m.call(ctx, wire.Command{Code: wire.InSyncSets, Body: fmt.Appendf(nil, "[%q]", m.Broker.Name)})
	if err != nil {
		return nil, err
	}
	var body remoting.GroupStates
	err = decodeBody(answer, &body)
	alive := map[int64]string{}
	for _, r := range slices.Concat(body.Groups[m.Broker.Name].InSync, body.Groups[m.Broker.Name].NotInSync) {
		if r.Alive {
			alive[r.ID] = r.Address
		}
	}
	return alive, err
}

func (m *Member) heartbeat() wire.Command {
	store, settings := m.running.Load().Store, m.Broker.Controller
	last := store.Epochs().Last().Number
	if last == 0 {
		last = -1
	}
	return m.request(wire.BrokerHeartbeat,
		wire.Text("brokerAddr", m.Addr), wire.Int("brokerId", m.id.Load()), wire.Int("epoch", last),
		wire.Int("maxOffset", store.Appended()), wire.Int("confirmOffset", store.ConfirmOffset()),
		wire.Int("heartbeatTimeoutMills", settings.Timeout.Milliseconds()), wire.Int("electionPriority", settings.Priority), wire.Bool(wire.SiloBrokerField, true))
}

// serveController answers what Silo's controller sends over the broker's connection to it.
func (m *Member) serveController(r *wire.Request) (wire.Reply, error) {
	switch r.Code {
	case wire.RoleChanged:
		m.Refresh()
		return wire.Reply{}, nil
	case wire.Drain:
		return wire.Later(func() (wire.Reply, error) { return wire.Reply{}, m.running.Load().Node.Core.Drain(r.Context()) })
	}
	return wire.Reply{}, wire.Errorf(wire.NotSupported, "Silo does not take request code %d from a controller", r.Code)
}
