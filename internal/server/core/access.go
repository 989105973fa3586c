package core

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/fetch"
	"github.com/silo/silo/internal/store/lease"
)

// Caller is the client that a request comes from.
type Caller struct {
	// Account is what [Core.Authenticate] has returned.
	Account *acl.Account
	Session members.Session
	Memory  Memory
}

// String names the caller in the log.
func (from Caller) String() string {
	if name := from.Account.Key(); name != "" {
		return fmt.Sprintf("%s at %v", name, from.Session.Addr())
	}
	return fmt.Sprint(from.Session.Addr())
}

// Memory is a request's claim on its front end's memory budget.
type Memory interface {
	// Reserve raises the claim to that many bytes, and may wait for them. It is called
	// before the request reads records or builds a long list, also with 0.
	Reserve(bytes int) error
	// Release frees the claim. It is called before a long wait.
	Release()
}

// reading returns the context for a request's reads of the store, which then reserve
// their memory: once for the records, and once for their copy in a response or a put.
func (from Caller) reading(ctx context.Context) context.Context {
	return fetch.WithAdmission(ctx, func(bytes int) error { return from.Memory.Reserve(2 * bytes) })
}

// reserveList reserves the memory for a response that lists that many topics, groups or queues.
func (from Caller) reserveList(entries int) error { return from.Memory.Reserve(entries << 10) }

// Authenticate returns the account that a request comes from. See [acl.Guard.Authenticate].
func (c *Core) Authenticate(addr netip.Addr, code int, key string, signedWith func(secret string) bool) (*acl.Account, error) {
	return c.access.Authenticate(addr, code, key, signedWith)
}

// Access returns the broker's accounts, for its own requests.
func (c *Core) Access() *acl.Guard { return c.access }

// HasAccessControl reports whether callers need an account.
func (c *Core) HasAccessControl() bool { return c.access.Active() }

// SignIn returns the account of a person who gives its password. No address is trusted here.
// Without access control it returns the nil Account, which may do anything.
func (c *Core) SignIn(addr netip.Addr, name, password string) (*acl.Account, error) {
	return c.access.SignIn(addr, name, password)
}

// SignedIn returns what [Core.SignIn] has returned earlier, with today's rights. It fails if
// the account is gone, is disabled or has a new password.
func (c *Core) SignedIn(addr netip.Addr, earlier *acl.Account) (*acl.Account, error) {
	return c.SignIn(addr, earlier.Key(), earlier.Secret())
}

// MayOnCluster returns an error if the caller may not do that to the broker as a whole.
func (c *Core) MayOnCluster(from Caller, a acl.Action) error {
	return from.Account.Administer(acl.Resource{Type: acl.ClusterType, Name: c.config.Cluster}, a)
}

// mayOnTopic returns an error if the caller may not do that to a topic, or to [acl.Every] topic.
func (from Caller) mayOnTopic(name string, a acl.Action) error { return from.Account.Topic(name, a) }

// mayOnGroup is mayOnTopic for a consumer group.
func (from Caller) mayOnGroup(name string, a acl.Action) error { return from.Account.Group(name, a) }

// MayConsume is for a front end that answers a consumer by itself. It checks the caller's rights only.
func (*Core) MayConsume(from Caller, of GroupTopic) error { return from.mayConsume(of.Group, of.Topic) }

// mayConsume returns an error if the caller may not consume a topic as a group.
func (from Caller) mayConsume(group, topic string) error {
	return from.mayOnBoth(group, topic, acl.Subscribe)
}

func (from Caller) mayOnBoth(group, topic string, a acl.Action) error {
	if err := from.mayOnGroup(group, a); err != nil {
		return err
	}
	return from.mayOnTopic(topic, a)
}

// mayPull is mayConsume for a pull and its offsets. A client that has switched from POP pulls
// the retries of its pops too, which need the rights to the original topic. Their topic may hold
// other groups' messages as well, so whatever reads it must check each record with mayRead.
func (from Caller) mayPull(group, topic string) error {
	return from.mayOnOffsets(group, topic, acl.Subscribe)
}

// mayOnOffsets is mayOnBoth for a group's offsets in a topic, which may be that of its pops' retries.
func (from Caller) mayOnOffsets(group, topic string, a acl.Action) error {
	if original, isRetry := strings.CutPrefix(topic, lease.RetryTopic(group, "")); isRetry && from.mayOnBoth(group, original, a) == nil {
		return nil
	}
	return from.mayOnBoth(group, topic, a)
}

// toLookUp allows a look at a message whose key, id or offset the caller knows. Listing a
// topic's messages, or handing one to a consumer, takes [acl.Subscribe] itself.
const toLookUp = acl.Subscribe | acl.Get

// mayRead returns an error if the caller may not do that to a record that it has named by its
// offset, or found in a topic that holds others' messages or retries.
func (from Caller) mayRead(r record.Record, a acl.Action) error {
	topic := string(r.Topic())
	if destination := r.Properties().Get(record.PropertyRealTopic); len(destination) > 0 && record.HoldsOthers(topic) {
		topic = string(destination)
	}
	if owner, leased := leaseOf(r, topic); leased {
		return from.mayOnBoth(owner.Group, owner.Topic, a)
	}
	return from.mayOnTopic(topic, a)
}

// mayInspectTopic returns an error if the caller may not see a topic's queues and offsets.
func (from Caller) mayInspectTopic(topic string) error { return from.mayOnTopic(topic, acl.Get) }

// mayRoute returns an error if the caller may not learn where a topic is, and how many queues it has.
func (from Caller) mayRoute(topic string) error {
	if from.Account.Admin() == nil {
		return nil
	}
	return from.mayOnTopic(topic, acl.Publish|acl.Subscribe)
}

// mayInspectGroup returns an error if the caller may not see a group's settings, members and offsets.
func (from Caller) mayInspectGroup(group string) error { return from.mayOnGroup(group, acl.Get) }
