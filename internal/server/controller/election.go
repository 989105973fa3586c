package controller

import (
	"slices"

	"github.com/silo/silo/internal/fault"
)

const uncleanCure = "accept the loss of acknowledged messages with mqadmin updateControllerConfig -a CONTROLLER -k enableElectUncleanMaster -v true"

// sighting is what the leader knew of a group's liveness when it proposed a command.
// Liveness is not replicated, so this is how it reaches the state machine.
type sighting struct {
	// MasterEpoch is the group's epoch at that time.
	MasterEpoch int `json:"masterEpoch"`
	// Alive has the brokers with a recent heartbeat, the best candidate first.
	Alive []int64 `json:"alive,omitempty"`
	// Unsure has those that are neither fit to be elected nor known to be dead.
	Unsure []int64 `json:"unsure,omitempty"`
}

func (s sighting) dead(id int64) bool {
	return !slices.Contains(s.Alive, id) && !slices.Contains(s.Unsure, id)
}

// elect replaces a dead master, or a live one if another broker is designated.
type elect struct {
	// ID is the broker that asks or is designated, or 0.
	ID         int64    `json:"id,omitempty"`
	Designated bool     `json:"designated,omitempty"`
	Seen       sighting `json:"seen"`
}

func (e *elect) apply(s *state, name string) error {
	g, known := s.Groups[name]
	if !known {
		return unknownGroup(ErrUnregistered, name)
	}
	g, err := e.decide(g, s.Settings)
	s.Groups[name] = g
	return err
}

// decide returns the group after the election. With ErrNoCandidate, a dead master may have been cleared.
func (e *elect) decide(g Group, settings Settings) (Group, error) {
	if e.Seen.MasterEpoch != g.MasterEpoch {
		return g, fault.New(ErrMasterEpoch, "%s has just had another election; try again", g.Name)
	}
	if g.Master != 0 && !e.Seen.dead(g.Master) && (!e.Designated || e.ID == g.Master) {
		return g, fault.New(ErrMasterAlive, "broker %d is the master of %s, and is alive", g.Master, g.Name)
	}
	winner, err := e.choose(g, settings)
	if err != nil {
		if g.Master != 0 && !e.Designated {
			g.clearMaster()
		}
		return g, err
	}
	g.Master, g.InSync = winner, []int64{winner}
	g.MasterEpoch++
	g.SetEpoch++
	return g, nil
}

func (e *elect) choose(g Group, settings Settings) (int64, error) {
	first := g.MasterEpoch == 0
	switch {
	case e.Designated && !g.has(e.ID):
		return 0, fault.New(ErrNoCandidate, "%s has no broker with the id %d", g.Name, e.ID)
	case e.Designated && !slices.Contains(e.Seen.Alive, e.ID):
		return 0, fault.New(ErrNoCandidate, "the controller gets no heartbeats from broker %d of %s", e.ID, g.Name)
	case e.Designated && !first && !settings.ElectUnclean && !slices.Contains(g.InSync, e.ID):
		return 0, fault.New(ErrNoCandidate, "broker %d is not in the in-sync set of %s, which is %v; wait until it has caught up", e.ID, g.Name, g.InSync)
	case e.Designated, first && g.has(e.ID):
		return e.ID, nil
	case first && e.ID != 0:
		return 0, g.unregistered(e.ID)
	case first:
		return 0, fault.New(ErrNoCandidate, "no broker of %s has asked to be its first master yet", g.Name)
	}
	// Messages are given up only when every member is known to be dead.
	unclean := settings.ElectUnclean && !slices.ContainsFunc(g.InSync, func(id int64) bool { return !e.Seen.dead(id) })
	for _, id := range e.Seen.Alive {
		if slices.Contains(g.InSync, id) || unclean && g.has(id) {
			return id, nil
		}
	}
	return 0, fault.New(ErrNoCandidate, "no member of the in-sync set of %s, which is %v, is alive; start one of them, or else %s", g.Name, g.InSync, uncleanCure)
}
