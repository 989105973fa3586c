package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
)

const (
	// The peers are surveyed often while something is amiss, and otherwise seldom.
	unsettledInterval, settledInterval = 500 * time.Millisecond, 10 * time.Second
	// troubleTime is how long something is amiss before it is logged. Nodes rarely start at the same moment.
	troubleTime = 2 * time.Second
)

// members returns the ids of the nodes that have a vote, as this node's log has them.
func (n *node) members() []string {
	var ids []string
	for _, server := range n.raft.GetConfiguration().Configuration().Servers {
		ids = append(ids, string(server.ID))
	}
	return ids
}

func voters(ids ...string) (c raft.Configuration) {
	for _, id := range ids {
		c.Servers = append(c.Servers, raft.Server{Suffrage: raft.Voter, ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return c
}

// checkMembers refuses peers that could never make a majority of the members.
func (n *node) checkMembers() error {
	members, listed := n.members(), max(len(n.peers.addresses), 1)
	if 2*listed <= len(members) || listed == 1 && len(members) == 1 && members[0] != n.peers.id {
		return fault.Invalid("this directory belongs to a cluster of %d controllers; list them all in --peers, or, if the others are lost for good, run once with --reset-peers", max(len(members), 2))
	}
	return nil
}

// found starts a new history with these members.
func (n *node) found(ctx context.Context, ids ...string) error {
	if err := n.call(ctx, func() error { return n.raft.BootstrapCluster(voters(ids...)).Error() }); err != nil {
		return fmt.Errorf("a new cluster can't be formed (%v); empty this controller's directory, and start it again", err.Error())
	}
	return n.standNow()
}

// standNow makes a node that has never heard of a leader stand for election without
// waiting. Raft does that when its heartbeat timeout is lowered.
func (n *node) standNow() error {
	usual := n.raft.ReloadableConfig()
	longer := usual
	longer.HeartbeatTimeout, longer.ElectionTimeout = usual.HeartbeatTimeout+1, usual.ElectionTimeout+1
	return errors.Join(n.raft.ReloadConfig(longer), n.raft.ReloadConfig(usual))
}

// leadAlone returns when a node without peers is the leader.
func (n *node) leadAlone(ctx context.Context) (err error) {
	ready := n.ready.Next()
	if len(n.members()) == 0 {
		err = n.found(ctx, n.peers.id)
	} else {
		err = n.standNow()
	}
	for late := time.After(6 * answerTime); err == nil; ready = n.ready.Next() {
		if _, ok := n.leading(); ok {
			break
		}
		select {
		case <-ready:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-n.ctx.Done():
			err = context.Cause(n.ctx)
		case <-late:
			err = errors.New("the controller can't write its log; check its disk")
		}
	}
	return err
}

// keepMembers makes raft's members the nodes at the peers' addresses, and logs what stands in the way.
func (n *node) keepMembers() {
	var since time.Time
	var logged string
	for {
		interval, ready := settledInterval, n.ready.Next()
		if err := n.matchMembers(); err == nil {
			if logged != "" {
				n.logger.Info("all controllers are members, and can be reached")
			}
			since, logged = time.Time{}, ""
			n.trouble.Store(nil)
		} else {
			interval = unsettledInterval
			n.trouble.Store(new(err.Error()))
			if since.IsZero() {
				since = time.Now()
			}
			if time.Since(since) >= troubleTime && logged != err.Error() && n.ctx.Err() == nil {
				logged = err.Error()
				n.logger.Warn("the controllers are not complete", "reason", err)
			}
		}
		if !notify.Sleep(n.ctx, lookInterval) { // however often the bell rings
			return
		}
		select {
		case <-n.ctx.Done():
		case <-n.peers.news:
		case <-ready:
		case <-time.After(interval):
		}
	}
}

// matchMembers returns nil if the members are the nodes at the peers' addresses. Nothing is changed
// until all of them answer and have the same peers, so one node's mistaken flag does no harm.
func (n *node) matchMembers() error {
	n.peers.resolve(n.ctx)
	replies := n.peers.survey(n.ctx, n.members())
	members := n.members()
	ids, err := n.checkReplies(replies, members)
	switch {
	case err != nil && len(members) == 0:
		return fmt.Errorf("this controller has no state yet, and forms or joins a cluster only while all of --peers run: %w", err)
	case err != nil:
		return err
	case slices.Equal(slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(members))):
		return nil
	case !slices.ContainsFunc(replies, func(r reply) bool { return len(r.Members) > 0 }) && len(members) == 0:
		// Only one node may start a history, and only if no node has one.
		if ids[0] == n.peers.id {
			return n.found(n.ctx, ids...)
		}
		return fmt.Errorf("waiting for %s to form the cluster", replies[0].address)
	case n.raft.State() != raft.Leader:
		return errors.New("a controller with an empty directory or a change of --peers is waiting for a leader, which takes a majority of the former " +
			"members with their directories; if those are lost for good, stop all controllers, and run the one that is left once with --reset-peers")
	}
	return n.changeMembers(members, ids)
}

// checkReplies returns the ids of the nodes, in the order of their addresses.
func (n *node) checkReplies(replies []reply, members []string) (ids []string, err error) {
	isMember := func(id string) bool { return slices.Contains(members, id) }
	for _, r := range replies {
		switch {
		case r.err != nil:
			n.logger.Debug("a peer does not answer", "peer", r.address, "error", r.err)
			return nil, fmt.Errorf("%s does not answer; start it, and check that its --peers has this controller", r.address)
		case !slices.Equal(r.Peers, n.peers.addresses):
			return nil, fmt.Errorf("%s has --peers %s; give every controller the same list", r.address, strings.Join(r.Peers, ","))
		case slices.Contains(ids, r.ID):
			return nil, fmt.Errorf("%s is another peer under a second address, or runs on a copy of its directory; give it an empty one", r.address)
		case len(members) > 0 && len(r.Members) > 0 && !isMember(r.ID) && !slices.ContainsFunc(r.Members, isMember):
			return nil, fmt.Errorf("%s has the state of another cluster of controllers; empty the directories of those whose state is not wanted", r.address)
		}
		ids = append(ids, r.ID)
	}
	return ids, nil
}

// changeMembers removes first, since a member that is gone makes a majority harder to reach.
func (n *node) changeMembers(members, wanted []string) error {
	for _, id := range members {
		if !slices.Contains(wanted, id) {
			if err := n.call(n.ctx, func() error { return n.raft.RemoveServer(raft.ServerID(id), 0, answerTime).Error() }); err != nil {
				return err
			}
			n.logger.Warn("a controller is no longer a member, since it has lost its directory or is not in --peers", "node", id)
		}
	}
	for _, id := range wanted {
		if !slices.Contains(members, id) {
			if err := n.call(n.ctx, func() error {
				return n.raft.AddVoter(raft.ServerID(id), raft.ServerAddress(id), 0, answerTime).Error()
			}); err != nil {
				return err
			}
			n.logger.Info("a controller has become a member", "node", id, "address", n.peers.addressOf(id))
		}
	}
	return nil
}
