package core

import (
	"context"
	"slices"
)

// Membership is a broker's place in a group under a controller, as the broker knows it.
type Membership struct {
	// BrokerID is the id that the controller has assigned, or 0 until then. A master keeps it.
	BrokerID int64 `json:"brokerId"`
	// MasterID is 0 while the group has no master.
	MasterID    int64   `json:"masterId"`
	MasterAddr  string  `json:"masterAddr,omitempty"`
	MasterEpoch int     `json:"masterEpoch"`
	InSyncSet   []int64 `json:"inSyncSet"`
	// ConfirmOffset is how far the whole in-sync set is known to have the log.
	ConfirmOffset int64 `json:"confirmOffset"`
	// Controller is the address of the controller that leads, or "" if none is reached.
	Controller string `json:"controller,omitempty"`
}

// InSync reports whether a broker is in the in-sync set.
func (m Membership) InSync(brokerID int64) bool { return slices.Contains(m.InSyncSet, brokerID) }

func membershipOf(f *Failover) Membership {
	return Membership{
		BrokerID: f.BrokerID, MasterID: f.MasterID, MasterAddr: f.MasterAddr, MasterEpoch: f.MasterEpoch,
		InSyncSet: append([]int64{}, f.InSync...), ConfirmOffset: f.ConfirmOffset, Controller: f.Leader,
	}
}

// FailoverView is the state of a broker in controller mode.
type FailoverView struct {
	BrokerName string `json:"brokerName"`
	Membership
	// IsMaster is the broker's own role, which follows MasterID a moment later.
	IsMaster bool  `json:"isMaster"`
	LogEnd   int64 `json:"logEnd"`
	// Epochs are those of its log, oldest first.
	Epochs []Epoch `json:"epochs"`
	// Problems are those of [Overview] that concern failover.
	Problems []Problem `json:"problems"`
}

// Epoch is one master's term. It ends where the next one starts.
type Epoch struct {
	Number int   `json:"epoch"`
	Start  int64 `json:"startOffset"`
}

// ShowFailover returns the state of a broker in controller mode. It is cheap enough to be polled.
func (c *Core) ShowFailover(_ context.Context, from Caller, _ struct{}) (FailoverView, error) {
	f, err := c.Failover(from)
	if err != nil {
		return FailoverView{}, err
	}
	view := FailoverView{BrokerName: c.config.Name, Membership: membershipOf(f), IsMaster: f.IsMaster, LogEnd: f.LogEnd, Epochs: []Epoch{}}
	for _, e := range f.Epochs {
		view.Epochs = append(view.Epochs, Epoch(e))
	}
	var problems problemList
	health := c.Health()
	problems.addHealth(health)
	c.addFailoverProblems(&problems, f, health)
	view.Problems = problems.worstFirst()
	return view, nil
}

// addFailoverProblems leaves out what health, the result of [Core.Health], has said already.
func (c *Core) addFailoverProblems(problems *problemList, f *Failover, health error) {
	// A group's first broker has no master and no set until it is elected, which is not the loss of one.
	lostMaster := f.MasterID == 0 && len(f.InSync) > 0
	problems.add(lostMaster, true, "The group has no master, and takes no sends. Start a broker of its in-sync set %v.", f.InSync)

	adrift := !f.IsMaster && !c.Following()
	switch {
	case health != nil:
	case adrift && f.Problem == nil: // the connection has broken since the broker last asked its controller
		problems.add(true, true, "The replica is not connected to its master at %s, and copies nothing. Check the master, and the network between them.", f.MasterAddr)
	case adrift:
		problems.add(true, true, "The broker is not the master, and copies from none: %v.", f.Problem)
	case f.Problem != nil && f.Leader != "":
		problems.add(true, false, "The broker's role is not settled: %v.", f.Problem)
	}
	if f.Leader == "" {
		cause := "no controller that leads is reached; start a majority of the controllers"
		if f.Problem != nil && !adrift { // it says what each controller has done
			cause = f.Problem.Error()
		}
		problems.add(true, false, "No master can be elected, and the in-sync set can't change: %s.", cause)
	}

	tooFew := c.store.CheckInSync()
	switch {
	case tooFew != nil:
		problems.add(true, true, "The master refuses sends: %v.", tooFew)
	case f.MasterID == 0:
	case len(f.InSync) == 1:
		problems.add(true, false, "The in-sync set is the master alone, so no other broker can take over. Start a replica, or let it catch up.")
	case !slices.Contains(f.InSync, f.BrokerID) && !c.config.Controller.Learner:
		problems.add(true, false, "The replica is not in the in-sync set, so it can't take over. It joins once it has caught up.")
	}
}
