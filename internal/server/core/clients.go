package core

import (
	"cmp"
	"context"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
)

func checkClientID(id string) error {
	if id == "" || len(id) > members.MaxIDBytes {
		return fault.Invalid("a client's id must have 1 to %d bytes", members.MaxIDBytes)
	}
	return nil
}

// Heartbeat is a client's list of the groups that it is in.
type Heartbeat struct {
	ClientID, Language string
	Version            int32
	ProducerGroups     []string
	Consumers          []members.Consumer
}

// Heartbeat joins the caller's session to groups, or renews its membership. A group
// that is refused does not keep it out of the others, and the first error is returned.
func (c *Core) Heartbeat(ctx context.Context, from Caller, beat Heartbeat) error {
	if err := checkClientID(beat.ClientID); err != nil {
		return err
	}
	member := members.Member{Session: from.Session, ClientID: beat.ClientID, Language: beat.Language, Version: beat.Version, Account: from.Account.Key()}
	var first error
	for _, group := range beat.ProducerGroups {
		err := from.Account.Producer()
		if err == nil {
			err = c.joinProducers(group, member)
		} else if len(beat.Consumers) > 0 || strings.Contains(group, "_INNER_") {
			continue // clients list internal producer groups even if they only consume
		}
		first = cmp.Or(first, err)
	}
	for _, consumer := range beat.Consumers {
		if ctx.Err() != nil { // each new group is a write to the disk, and a closing broker waits for this loop
			return fault.New(ErrUnavailable, "the connection is closing")
		}
		err := c.joinConsumers(from, consumer, member)
		first = cmp.Or(first, err)
	}
	return first
}

func (c *Core) joinProducers(group string, member members.Member) error {
	if err := record.ValidateGroup(group); err != nil {
		return err
	}
	if err := c.members.JoinProducers(group, member); err != nil {
		return err
	}
	c.requesters.Register(member)
	return nil
}

func (c *Core) joinConsumers(from Caller, consumer members.Consumer, member members.Member) error {
	if err := from.Account.Group(consumer.Group, acl.Subscribe); err != nil {
		return err
	}
	for _, subscription := range consumer.Subscriptions {
		if err := from.mayPull(consumer.Group, subscription.Topic); err != nil {
			return err
		}
	}
	g, err := c.findGroup(consumer.Group)
	if err == nil {
		err = c.members.CheckJoin(consumer, member)
	}
	if err == nil {
		err = c.ensureGroup(g)
	}
	if err != nil {
		return err
	}
	// The consumer looks up the route of its retry topic next, and tools find the group by that route.
	var topicErr error
	if t := retryTopic(g); len(t.Name) <= record.MaxRetryTopicBytes {
		_, topicErr = c.ensureTopic(t)
	}
	if err := c.members.JoinConsumers(consumer, member); err != nil || fault.NoSpace(topicErr) {
		return err // a full disk has no room for the retry topic, but consumers must be able to read from it
	}
	return topicErr
}

func (c *Core) notifyRebalance(group string, all []members.Member) {
	if g, exists := c.groups.Get(group); c.Live().NotifyChanges && (g.NotifyChanges || !exists) {
		for _, m := range all {
			m.Session.Notify(members.Rebalance{Group: group})
		}
	}
}

// Leave takes the caller's session out of a group, if it is in it.
func (c *Core) Leave(from Caller, group members.Group) {
	if !group.Consumes && c.members.Has(group, from.Session) {
		c.requesters.Forget(from.Session) // if it has other producers, their next request or heartbeat names it again
	}
	c.members.Leave(group, from.Session)
}

// Disconnect takes a session that has ended out of all its groups.
func (c *Core) Disconnect(session members.Session) {
	c.members.LeaveAll(session)
	c.requesters.Forget(session)
}

// Consumers returns how a group consumes, and its clients in order of id, each once. The
// error is [ErrOffline] if it has none.
func (c *Core) Consumers(from Caller, group string) (members.Consumer, []members.Member, error) {
	if err := from.mayInspectGroup(group); err != nil {
		return members.Consumer{}, nil, err
	}
	return c.consumers(group)
}

// Peers is Consumers for a member of the group, which shares the queues out among them.
func (c *Core) Peers(from Caller, group string) ([]members.Member, error) {
	if err := from.mayOnGroup(group, acl.Subscribe|acl.Get); err != nil && from.Account.Admin() != nil {
		return nil, err
	}
	_, all, err := c.consumers(group)
	return all, err
}

func (c *Core) consumers(group string) (members.Consumer, []members.Member, error) {
	consumer, _ := c.members.Consumer(group)
	all := c.members.Clients(members.ConsumerGroup(group))
	if len(all) == 0 {
		return consumer, nil, fault.New(ErrOffline, "no consumer of group %.255s is online", group)
	}
	return consumer, all, nil
}

// Consumer returns a member of a consumer group, so that an administrator can send it a request.
func (c *Core) Consumer(from Caller, group, clientID string) (members.Member, error) {
	return c.consumer(from, acl.Get, group, clientID)
}

// ConsumerFor is Consumer for a request to consume the message at a log offset, which it returns too.
func (c *Core) ConsumerFor(ctx context.Context, from Caller, group, clientID string, logOffset int64) (members.Member, record.Record, error) {
	m, err := c.consumer(from, acl.Subscribe, group, clientID)
	if err != nil {
		return m, nil, err
	}
	r, err := c.lookupTo(ctx, from, acl.Subscribe, logOffset)
	return m, r, err
}

func (c *Core) consumer(from Caller, a acl.Action, group, clientID string) (members.Member, error) {
	if err := from.Account.Administer(acl.Resource{Type: acl.GroupType, Name: group}, a); err != nil {
		return members.Member{}, err
	}
	for _, m := range c.members.Members(members.ConsumerGroup(group)) {
		if m.ClientID == clientID {
			return m, nil
		}
	}
	return members.Member{}, fault.New(fault.ErrNotFound, "the consumer %.255s of group %.255s is not online", clientID, group)
}

// Producers returns the clients of a producer group, each once, or an error if it has none.
func (c *Core) Producers(from Caller, group string) ([]members.Member, error) {
	if err := c.MayOnCluster(from, acl.Get); err != nil {
		return nil, err
	}
	all := c.members.Clients(members.Group{Name: group})
	if len(all) == 0 {
		return nil, fault.New(fault.ErrNotFound, "no producer of group %.255s is online", group)
	}
	return all, nil
}

// LockHolder is an orderly consumer that asks for the locks of queues.
type LockHolder struct{ Group, ClientID string }

func (h LockHolder) check(from Caller) error {
	if err := record.ValidateGroup(h.Group); err != nil {
		return err
	}
	if err := checkClientID(h.ClientID); err != nil {
		return err
	}
	return from.Account.Group(h.Group, acl.Subscribe)
}

// Lock takes or renews the locks of queues, and reports for each whether the holder has it.
func (c *Core) Lock(from Caller, holder LockHolder, queues []record.Queue) ([]bool, error) {
	if err := holder.check(from); err != nil {
		return nil, err
	}
	granted := make([]bool, len(queues))
	for i, q := range queues {
		if t, _ := c.topics.Get(q.Topic); q.ID >= 0 && q.ID < t.Queues() && from.Account.Topic(q.Topic, acl.Subscribe) == nil {
			granted[i] = c.locks.Lock(holder.Group, holder.ClientID, q)
		}
	}
	return granted, nil
}

// Unlock releases those locks that the holder has.
func (c *Core) Unlock(from Caller, holder LockHolder, queues []record.Queue) error {
	if err := holder.check(from); err != nil {
		return err
	}
	for _, q := range queues {
		c.locks.Unlock(holder.Group, holder.ClientID, q)
	}
	return nil
}
