package remoting

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/controller"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// controllerGroup is the name that RocketMQ's tools show for the controllers.
const controllerGroup = "silo"

// onceValid leaves a request that waits for raft to a goroutine, so that the heartbeats behind it are not held up.
func onceValid(r *wire.Request, answer func() (reply, error)) (reply, error) {
	if err := r.Invalid(); err != nil {
		return reply{}, err
	}
	return wire.Later(answer)
}

func groupMaster(g controller.Group) GroupMaster {
	return GroupMaster{g.Master, g.Brokers[g.Master].Address, g.MasterEpoch}
}

// roleFields is the master and both epochs.
func roleFields(g controller.Group) wire.Fields {
	return append(groupMaster(g).fields(), wire.Int("syncStateSetEpoch", g.SetEpoch))
}

func groupNames(cluster, name string) wire.Fields {
	return wire.Fields{wire.Text("clusterName", cluster), wire.Text("brokerName", name)}
}

func inSyncBody(g controller.Group) []byte {
	return Encode(InSyncSet{append([]int64{}, g.InSync...), g.SetEpoch})
}

func (c *Controller) heartbeat(r *wire.Request) (reply, error) {
	h := controller.Heartbeat{
		Cluster: r.Text("clusterName"), Group: r.Text("brokerName"), ID: r.Int64("brokerId"),
		Timeout:  time.Duration(min(max(r.Int64Or("heartbeatTimeoutMills", 0), 0), math.MaxInt32)) * time.Millisecond,
		LogEpoch: r.IntOr("epoch", -1), LogEnd: r.Int64Or("maxOffset", -1), Priority: r.IntOr("electionPriority", math.MaxInt32),
		Connection: r.Peer, Direct: r.Bool(wire.SiloBrokerField),
	}
	if err := r.Invalid(); err != nil {
		return reply{}, err
	}
	return reply{}, c.Heartbeat(h)
}

func (c *Controller) metadata(r *wire.Request) (reply, error) {
	return reply{Fields: c.describe(r).fields()}, nil
}

func (c *Controller) describe(r *wire.Request) ControllerMetadata {
	status := c.Status()
	if len(status.Peers) == 0 {
		// The node may listen on 0.0.0.0. The address that this client has reached is one that works.
		status.Peers = []string{r.Peer.LocalAddr().String()}
		if status.Leading {
			status.Leader = status.Peers[0]
		}
	}
	m := ControllerMetadata{Group: controllerGroup, IsLeader: status.Leading, LeaderAddress: status.Leader}
	for i, address := range status.Peers {
		m.Peers = append(m.Peers, ControllerPeer{"n" + strconv.Itoa(i), address})
		if address == status.Leader {
			m.LeaderID = m.Peers[i].ID
		}
	}
	return m
}

func (c *Controller) nextBrokerID(r *wire.Request) (reply, error) {
	cluster, name := r.Text("clusterName"), r.Text("brokerName")
	return onceValid(r, func() (reply, error) {
		id, err := c.NextID(r.Context(), cluster, name)
		return reply{Fields: append(groupNames(cluster, name), wire.Int("nextBrokerId", id))}, err
	})
}

func (c *Controller) applyBrokerID(r *wire.Request) (reply, error) {
	cluster, name, id, code := r.Text("clusterName"), r.Text("brokerName"), r.Int64("appliedBrokerId"), r.Text("registerCheckCode")
	return onceValid(r, func() (reply, error) {
		return reply{Fields: groupNames(cluster, name)}, c.ClaimID(r.Context(), cluster, name, id, code)
	})
}

func (c *Controller) register(r *wire.Request) (reply, error) {
	cluster, name, id, address := r.Text("clusterName"), r.Text("brokerName"), r.Int64("brokerId"), r.Text("brokerAddress")
	return onceValid(r, func() (reply, error) {
		g, err := c.Register(r.Context(), cluster, name, id, address)
		fields := groupNames(cluster, name)
		if g.Master != 0 {
			fields = append(fields, roleFields(g)...)
		}
		return reply{Fields: fields, Body: inSyncBody(g)}, err
	})
}

func (c *Controller) replicaInfo(r *wire.Request) (reply, error) {
	name := r.Text("brokerName")
	return onceValid(r, func() (reply, error) {
		g, err := c.Group(r.Context(), name)
		return reply{Fields: groupMaster(g).fields(), Body: inSyncBody(g)}, err
	})
}

func (c *Controller) alterInSyncSet(r *wire.Request) (reply, error) {
	var set InSyncSet
	if _, err := decode(r, &set); err != nil {
		return reply{}, err
	}
	change := controller.SetChange{
		Group: r.Text("brokerName"), Master: r.Int64("masterBrokerId"), MasterEpoch: r.Int("masterEpoch"), SetEpoch: set.Epoch, InSync: set.IDs,
	}
	return onceValid(r, func() (reply, error) {
		g, err := c.AlterInSyncSet(r.Context(), change)
		return reply{Fields: wire.Fields{wire.Int("newSyncStateSetEpoch", g.SetEpoch)}, Body: inSyncBody(g)}, err
	})
}

func (c *Controller) electMaster(r *wire.Request) (reply, error) {
	name, id, designated := r.Text("brokerName"), r.Int64Or("brokerId", -1), r.Bool("designateElect")
	return onceValid(r, func() (reply, error) {
		g, err := c.Elect(r.Context(), name, max(id, 0), designated)
		switch {
		case errors.Is(err, controller.ErrMasterAlive):
			return reply{Code: wire.MasterStillExists, Remark: err.Error(), Fields: roleFields(g), Body: Encode(object{"syncStateSet": g.InSync})}, nil
		case errors.Is(err, controller.ErrNoCandidate) && id == -1 && !designated:
			return reply{}, wire.Errorf(wire.MasterNotAvailable, "%v", err)
		case err != nil:
			return reply{}, err
		}
		addresses := map[int64]string{}
		for id, b := range g.Brokers {
			addresses[id] = b.Address
		}
		members := object{"cluster": g.Cluster, "brokerName": g.Name, "brokerAddrs": addresses}
		// RocketMQ writes the ids without quotes, which its brokers can read, but not its own mqadmin.
		body, err := json.Marshal(object{"brokerMemberGroup": members, "syncStateSet": g.InSync})
		return reply{Fields: roleFields(g), Body: body}, err
	})
}

func (c *Controller) inSyncSets(r *wire.Request) (reply, error) {
	var names []string
	if len(r.Body) > maxBodyBytes || len(r.Body) > 0 && json.Unmarshal(r.Body, &names) != nil {
		return reply{}, fault.Invalid("the body of request %d must be a JSON list of broker names, of at most %d bytes", r.Code, maxBodyBytes)
	}
	return r.Throttle(func() (reply, error) {
		groups, err := c.Groups(r.Context(), names...)
		states := GroupStates{map[string]GroupState{}}
		for _, g := range groups {
			states.Groups[g.Name] = c.groupState(g)
		}
		return jsonReply(states), err
	})
}

func (c *Controller) groupState(g controller.Group) GroupState {
	state := GroupState{g.Master, g.Brokers[g.Master].Address, g.MasterEpoch, g.SetEpoch, []GroupMember{}, []GroupMember{}}
	for _, id := range g.IDs() {
		list := &state.NotInSync
		if slices.Contains(g.InSync, id) {
			list = &state.InSync
		}
		*list = append(*list, GroupMember{g.Name, id, g.Brokers[id].Address, c.Alive(g, id)})
	}
	return state
}

func (c *Controller) cleanBrokerData(r *wire.Request) (reply, error) {
	name, list, evenAlive := r.Text("brokerName"), strings.TrimSpace(r.Fields.Get("brokerControllerIdsToClean")), r.Bool("isCleanLivingBroker")
	var ids []int64
	if list != "" {
		for text := range strings.SplitSeq(strings.TrimSuffix(list, ";"), ";") {
			id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			if err != nil {
				return reply{}, wire.Errorf(wire.CleanRefused, "%.40q is not a list of broker ids such as 1;2", list)
			}
			ids = append(ids, id)
		}
	}
	return onceValid(r, func() (reply, error) { return reply{}, c.Forget(r.Context(), name, ids, evenAlive) })
}
