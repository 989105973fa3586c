package remoting

import (
	"strconv"
	"strings"

	"github.com/silo/silo/internal/server/remoting/wire"
)

// InSyncSet is the body of a request 1001 or 1008, and of the response to 1001, 1003 or 1004.
type InSyncSet struct {
	IDs   []int64 `json:"syncStateSet"`
	Epoch int     `json:"syncStateSetEpoch"`
}

// GroupMaster is the fields of the response to 1004. ID is 0 if the group has no master.
type GroupMaster struct {
	ID      int64
	Address string
	Epoch   int
}

// ReadGroupMaster reads the fields of a response. A number that is missing or negative is zero.
func ReadGroupMaster(fields wire.Fields) GroupMaster {
	epoch, _ := strconv.Atoi(fields.Get("masterEpoch"))
	m := GroupMaster{Address: fields.Get("masterAddress"), Epoch: max(epoch, 0)}
	if id, _ := strconv.ParseInt(fields.Get("masterBrokerId"), 10, 64); m.Address != "" {
		m.ID = max(id, 0)
	}
	return m
}

func (m GroupMaster) fields() wire.Fields {
	fields := wire.Fields{wire.Int("masterEpoch", m.Epoch)}
	if m.ID != 0 {
		fields = append(fields, wire.Int("masterBrokerId", m.ID), wire.Text("masterAddress", m.Address))
	}
	return fields
}

// ControllerMetadata is the fields of the response to 1005.
type ControllerMetadata struct {
	Group string
	// LeaderID and LeaderAddress are "" if the node knows no leader.
	LeaderID, LeaderAddress string
	IsLeader                bool
	Peers                   []ControllerPeer
}

// ControllerPeer is one node of the controllers.
type ControllerPeer struct{ ID, Address string }

// ReadControllerMetadata reads the fields of a response.
func ReadControllerMetadata(fields wire.Fields) ControllerMetadata {
	m := ControllerMetadata{
		Group: fields.Get("group"), IsLeader: fields.Get("isLeader") == "true",
		LeaderID: fields.Get("controllerLeaderId"), LeaderAddress: fields.Get("controllerLeaderAddress"),
	}
	for peer := range strings.SplitSeq(fields.Get("peers"), ";") {
		if id, address, ok := strings.Cut(peer, ":"); ok {
			m.Peers = append(m.Peers, ControllerPeer{id, address})
		}
	}
	return m
}

func (m ControllerMetadata) fields() wire.Fields {
	var peers strings.Builder
	for _, peer := range m.Peers {
		peers.WriteString(peer.ID + ":" + peer.Address + ";")
	}
	fields := wire.Fields{wire.Text("group", m.Group), wire.Bool("isLeader", m.IsLeader), wire.Text("peers", peers.String())}
	if m.LeaderAddress != "" {
		fields = append(fields, wire.Text("controllerLeaderId", m.LeaderID), wire.Text("controllerLeaderAddress", m.LeaderAddress))
	}
	return fields
}

// GroupStates is the body of the response to 1006, whose request has a JSON list of broker names.
type GroupStates struct {
	Groups map[string]GroupState `json:"replicasInfoTable"`
}

// GroupState is a group's master and brokers.
type GroupState struct {
	MasterID      int64         `json:"masterBrokerId,omitempty"`
	MasterAddress string        `json:"masterAddress,omitempty"`
	MasterEpoch   int           `json:"masterEpoch"`
	SetEpoch      int           `json:"syncStateSetEpoch"`
	InSync        []GroupMember `json:"inSyncReplicas"`
	NotInSync     []GroupMember `json:"notInSyncReplicas"`
}

// GroupMember is one broker of a group.
type GroupMember struct {
	BrokerName string `json:"brokerName"`
	ID         int64  `json:"brokerId"`
	Address    string `json:"brokerAddress"`
	Alive      bool   `json:"alive"`
}
