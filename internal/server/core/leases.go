package core

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/lease"
	"github.com/silo/silo/internal/store/offsets"
)

// This file lets clients share a store with groups that lease its messages through the
// library. The retries of the group a in the topic b are in %RETRY%a_b, and so are those
// of a group a_b that pulls. Only a lease's copies name their group.

// leaseOf returns whose retry a record is, if a lease has made it. topic is the topic that
// the record is in, or waits for.
func leaseOf(r record.Record, topic string) (owner GroupTopic, found bool) {
	name, isRetry := strings.CutPrefix(topic, record.RetryPrefix)
	if !isRetry {
		return owner, false
	}
	owner.Group = string(r.Properties().Get(record.PropertyOriginGroup))
	owner.Topic, found = strings.CutPrefix(name, owner.Group+"_")
	return owner, found && owner.Group != ""
}

// isOthersRetry reports whether a record is in a group's retry topic, and belongs to another group's lease.
func isOthersRetry(r record.Record, group string) bool {
	topic := string(r.Topic())
	_, leased := leaseOf(r, topic)
	return leased && topic == record.RetryPrefix+group
}

// disown keeps a client's message from being taken for the retry of a lease.
func disown(m *engine.Message) {
	m.Properties.Delete(record.PropertyOriginGroup, record.PropertyFirstPop)
}

// checkHoldsNoJobs returns an error if deleting a topic would drop the retries of a lease.
// Tools delete %RETRY%a_b with the group a_b, which does not concern the group a.
func (c *Core) checkHoldsNoJobs(ctx context.Context, topic string) error {
	if !strings.HasPrefix(topic, record.RetryPrefix) {
		return nil
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Topic: topic})
	for _, p := range positions {
		jobs := p.Leased + p.Retrying
		if !p.Leases && strings.HasPrefix(topic, lease.RetryTopic(p.Group, "")) {
			jobs = p.Lag // the group has popped from RocketMQ, and not yet from here
		}
		if jobs > 0 {
			return fault.Invalid("the topic %s holds %d retries of the group %s, which leases its messages; let it finish them, or first delete that group with its offsets", topic, jobs, p.Group)
		}
	}
	return err
}

// ListLeaseTopics is called before a topic's route is looked up, or with "" before all topics are
// listed. It adds those in which leases have just made their first retry or dead letter, which
// would otherwise wait for the next housekeeping. That tries again, and logs any error.
func (c *Core) ListLeaseTopics(ctx context.Context, topic string) {
	if topic != "" {
		if _, listed := c.topics.Get(topic); listed || !record.IsRetryOrDead(topic) || c.store.Range(record.Queue{Topic: topic}).Max == 0 {
			return
		}
	}
	_ = c.addLeaseTopicsOf(ctx, topic)
}

// addLeaseTopics adds the topics in which leases have retries or dead letters to the table.
// Without that, tools can't read them, and RocketMQ would not deliver the retries.
func (c *Core) addLeaseTopics(ctx context.Context) error {
	return c.addLeaseTopicsOf(ctx, "")
}

// addLeaseTopicsOf adds only one such topic, or all for "".
func (c *Core) addLeaseTopicsOf(ctx context.Context, topic string) error {
	if c.IsReplica() || !c.store.State().Uses[record.Leases].Used {
		return nil
	}
	positions, err := c.store.Leases().Positions(ctx, "")
	if err != nil {
		return err
	}
	for _, p := range positions {
		name := p.Queue.Topic
		if _, listed := c.topics.Get(name); listed || !holdsCopies(p) || topic != "" && name != topic {
			continue
		}
		err := c.topics.Edit(func(e *topicEdit) error {
			// The topic may have been deleted since, or be about to.
			if c.checkNotDeleting(name) != nil {
				return nil
			}
			now, err := c.store.Positions(ctx, offsets.Choice{Group: p.Group, Topic: name})
			if slices.ContainsFunc(now, holdsCopies) {
				e.Add(name, catalog.NewTopic(name, 1))
			}
			return err
		})
		if err != nil && !errors.Is(err, catalog.ErrFull) {
			return err
		}
	}
	return nil
}

func holdsCopies(p engine.Position) bool {
	return record.IsRetryOrDead(p.Queue.Topic) && p.Leased+p.Retrying+p.Dead > 0
}
