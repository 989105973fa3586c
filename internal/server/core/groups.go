package core

import (
	"context"
	"fmt"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/transaction"
)

type groupEdit = catalog.Edit[catalog.Group]

// toolsGroup is the group that mqadmin pulls as. RocketMQ has it from the start.
const toolsGroup = "TOOLS_CONSUMER"

// maxGroupBytes leaves room for the name of the group's retry topic.
const maxGroupBytes = record.MaxRetryTopicBytes - len(record.RetryPrefix)

func noGroup(name string) error { return fault.New(ErrNoGroup, "the broker has no group %.255s", name) }

// findGroup returns a group's settings, or its defaults if its first use may create
// it. Creating it is left to ensureGroup, so that a refused request creates nothing.
func (c *Core) findGroup(name string) (catalog.Group, error) {
	g, found := c.groups.Get(name)
	switch {
	case found:
		return g, nil
	case name == toolsGroup:
		return catalog.NewGroup(name), nil
	case !c.Live().CreateGroups:
		return g, fmt.Errorf("%w; create it first, or set autoCreateSubscriptionGroup=true", noGroup(name))
	}
	if err := checkNewGroup(name); err != nil {
		return g, err
	}
	return catalog.NewGroup(name), c.groups.CheckRoom(name)
}

func checkNewGroup(name string) error {
	if len(name) > maxGroupBytes {
		return fault.Invalid("the group name %.40q… has %d characters, so its messages could not be retried; shorten it to %d", name, len(name), maxGroupBytes)
	}
	return record.ValidateGroup(name)
}

// checkUserGroup returns an error for a group whose offsets only the broker may change.
func checkUserGroup(name string) error {
	if name == transaction.Group {
		return fault.New(ErrDenied, "the group %s is the broker's own", name)
	}
	return nil
}

// ensureGroup creates a group that findGroup has returned, unless it exists.
func (c *Core) ensureGroup(g catalog.Group) error {
	if _, found := c.groups.Get(g.Name); found || g.Name == toolsGroup {
		return nil
	}
	err := c.groups.Edit(func(e *groupEdit) error { e.Add(g.Name, g); return nil })
	if fault.NoSpace(err) {
		return nil // consumers must be able to read from a full disk
	}
	return err
}

// UseGroup returns the settings of a group as which the caller is about to consume. Where
// automatic creation is on, it creates an unknown group.
func (c *Core) UseGroup(from Caller, name string) (catalog.Group, error) {
	if err := from.Account.Group(name, acl.Subscribe); err != nil {
		return catalog.Group{}, err
	}
	if err := checkUserGroup(name); err != nil {
		return catalog.Group{}, err
	}
	if g, found := c.groups.Get(name); found {
		return g, nil
	}
	if err := record.ValidateGroup(name); err != nil {
		return catalog.Group{}, err
	}
	if c.IsReplica() {
		return catalog.Group{}, fmt.Errorf("%w, and is a replica; create it at the master", noGroup(name))
	}
	g, err := c.findGroup(name)
	if err != nil {
		return catalog.Group{}, err
	}
	return g, c.ensureGroup(g)
}

// Group returns a group's settings, with all the members that its entry in
// config/subscriptionGroup.json has. The caller must not change them.
func (c *Core) Group(from Caller, name string) (*jsonfile.Object, error) {
	if err := from.mayInspectGroup(name); err != nil {
		return nil, err
	}
	if entry := c.groups.Entry(name); entry != nil {
		return entry, nil
	}
	return nil, noGroup(name)
}

// Groups returns the table of all groups, as config/subscriptionGroup.json holds it.
func (c *Core) Groups(from Caller) ([]byte, error) {
	if err := from.mayOnGroup(acl.Every, acl.List); err != nil {
		return nil, err
	}
	if err := from.reserveList(c.groups.Len()); err != nil {
		return nil, err
	}
	return c.groups.Compact(), nil
}

// GroupUpdate is the new settings of a group. Its Attributes are changes: see
// [catalog.Group.ChangedAttributes].
type GroupUpdate struct {
	catalog.Group
	// Others holds the settings that Silo only stores, for RocketMQ's sake.
	Others *jsonfile.Object
}

// UpdateGroup is UpdateGroups for one group.
func (c *Core) UpdateGroup(from Caller, g catalog.Group, others *jsonfile.Object) error {
	return c.UpdateGroups(from, GroupUpdate{g, others})
}

// UpdateGroups creates groups or replaces their settings. It changes all or none.
func (c *Core) UpdateGroups(from Caller, updates ...GroupUpdate) error {
	for _, u := range updates {
		if err := from.mayOnGroup(u.Name, acl.Create); err != nil {
			return err
		}
	}
	return c.groups.EditMany(len(updates), func(e *groupEdit) (err error) {
		for _, u := range updates {
			old, found := e.Get(u.Name)
			if !found {
				if err := checkNewGroup(u.Name); err != nil {
					return err
				}
			}
			if u.Attributes, err = old.ChangedAttributes(u.Attributes); err != nil {
				return err
			}
			if u.RetryPolicy, err = u.RetryPolicy.Checked(); err != nil {
				return err
			}
			e.SetWith(u.Name, u.Group, u.Others)
		}
		return nil
	})
}

// DeleteGroup removes a group's settings, and with withOffsets its consumer offsets, leases
// and their retries too.
func (c *Core) DeleteGroup(ctx context.Context, from Caller, name string, withOffsets bool) error {
	if err := from.mayOnGroup(name, acl.Delete); err != nil {
		return err
	}
	if err := checkUserGroup(name); err != nil {
		return err
	}
	defer c.rates.forgetGroup(name)
	if err := c.groups.Edit(func(e *groupEdit) error { e.Delete(name); return nil }); err != nil || !withOffsets {
		return err
	}
	c.resets.forget(func(at GroupQueue) bool { return at.Group == name })
	defer c.outdate(func(at GroupQueue) bool { return at.Group == name })
	return c.store.DeleteGroup(ctx, name)
}

// Readable reports whether a group may read a topic, as far as the forbiddenTable goes. If
// set is not nil, it first changes that durably. As in RocketMQ, both need the right to update.
func (c *Core) Readable(from Caller, of GroupTopic, set *bool) (bool, error) {
	if err := from.mayOnBoth(of.Group, of.Topic, acl.Update); err != nil {
		return false, err
	}
	if err := record.ValidateGroup(of.Group); err != nil {
		return false, err
	} else if !record.StorableTopic(of.Topic) {
		return false, record.ValidateTopic(of.Topic)
	}
	if set != nil {
		return *set, catalog.Forbid(c.groups, of.Group, of.Topic, !*set)
	}
	return !catalog.Forbidden(c.groups, of.Group, of.Topic), nil
}
