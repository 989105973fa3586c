package broker

import (
	"cmp"
	"slices"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/acl"
	"github.com/silo/silo/internal/catalog"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/protocol"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/remoting"
	"github.com/silo/silo/internal/transaction"
)

type groupEdit = catalog.Edit[protocol.Group]

// toolsGroup is the one that mqadmin pulls as. RocketMQ has it from the start.
const toolsGroup = "TOOLS_CONSUMER"

// group returns a group's settings, and creates it if it may.
func (b *Broker) group(name string) (protocol.Group, error) {
	g, found := b.groups.Get(name)
	if found {
		return g, nil
	} else if g = protocol.NewGroup(name); name == toolsGroup {
		return g, nil
	} else if !b.settings.conf.CreateGroups {
		return g, remoting.Errorf(remoting.GroupNotExist, "the broker has no group %.255s; create it first, or set autoCreateSubscriptionGroup=true", name)
	}
	err := b.groups.Edit(func(e *groupEdit) error {
		e.Add(name, g)
		return record.ValidateGroup(name)
	})
	if fault.NoSpace(err) {
		return g, nil // consumers must be able to read a full disk
	}
	return g, err
}

func mayKnowGroup(account *acl.Account, group string) error {
	if account.Admin() == nil {
		return nil
	}
	return account.Group(group)
}

func (b *Broker) updateGroup(c call) (reply, error) {
	g := protocol.NewGroup("")
	if err := protocol.Decode(c.Request, &g); err != nil {
		return reply{}, err
	} else if len(c.Body) > 16<<10 {
		return reply{}, fault.Invalid("a group's settings can take 16 KiB at most")
	}
	whole, err := jsonfile.Parse(c.Body)
	if err != nil {
		return reply{}, err
	}
	if names := whole.Object("attributes").Keys(); len(names) > 0 {
		return refuse(remoting.NotSupported, "Silo does not support attributes of groups, such as %.80s; leave them out", names[0])
	}
	whole.Delete("attributes") // no changes: keep those that RocketMQ has stored
	return reply{}, b.groups.Edit(func(e *groupEdit) error { e.SetWith(g.Name, g, whole); return nil })
}

func (b *Broker) deleteGroup(c call) (reply, error) {
	name := c.Text("groupName")
	if err := c.allowed(); err != nil {
		return reply{}, err
	} else if name == transaction.Group {
		return refuse(remoting.NoPermission, "the group %s is the broker's own", name)
	}
	err := b.groups.Edit(func(e *groupEdit) error { e.Delete(name); return nil })
	if err == nil && (c.Bool("removeOffset") || c.Bool("cleanOffset")) {
		b.resets.forget(func(at position) bool { return at.group == name })
		err = b.store.DeleteGroup(c.Context(), name)
	}
	return reply{}, err
}

func (b *Broker) groupConfig(c call) (reply, error) {
	name := c.Text("group")
	entry := b.groups.Entry(name)
	if err := c.allowed(mayKnowGroup(c.account, name)); err != nil {
		return reply{}, err
	} else if entry == nil {
		return refuse(remoting.GroupNotExist, "the broker has no group %.255s", name)
	}
	return reply{Body: entry.Compact()}, nil
}

func (b *Broker) allGroups(call) (reply, error) {
	document := b.groups.Document().Clone()
	document.Child("subscriptionGroupTable") // a broker that has had no group has no file
	if document.Object("dataVersion") == nil {
		document.Set("dataVersion", jsonfile.From(protocol.DataVersion{}))
	}
	return reply{Body: document.Compact()}, nil
}

func (b *Broker) groupsOfTopic(c call) (reply, error) {
	topic := c.Text("topic")
	positions, err := b.store.Positions(c.Context())
	if err := c.allowed(mayKnow(c.account, topic), err); err != nil {
		return reply{}, err
	}
	names := append([]string{}, b.members.Subscribers(topic)...)
	for _, p := range positions {
		if p.Queue.Topic == topic {
			names = append(names, p.Group)
		}
	}
	slices.Sort(names)
	return protocol.Reply(protocol.Members{"groupList": slices.Compact(names)})
}

// consumeStats covers the topic that is named, or all in which the group has offsets.
func (b *Broker) consumeStats(c call) (reply, error) {
	name, only := c.Text("consumerGroup"), c.Fields.Get("topic")
	positions, err := b.store.Positions(c.Context())
	if err := c.allowed(mayKnowGroup(c.account, name), err); err != nil {
		return reply{}, err
	}
	topics, next := map[string]bool{only: true}, map[silo.Queue]silo.QueueOffset{}
	for _, p := range positions {
		if p.Group == name {
			topics[cmp.Or(only, p.Queue.Topic)], next[p.Queue] = true, p.Next
		}
	}
	table := map[protocol.QueueKey]protocol.Members{}
	for topic := range topics {
		t, _ := b.topics.Get(topic)
		for id := 0; id < t.ReadQueues && mayKnow(c.account, topic) == nil; id++ {
			q := silo.Queue{Topic: topic, ID: id}
			last, err := b.storeTime(c.Context(), q, next[q]-1)
			if err != nil {
				return reply{}, err
			}
			table[b.queueKey(q)] = protocol.Members{"brokerOffset": b.store.Range(q).Max, "consumerOffset": next[q], "pullOffset": next[q], "lastTimestamp": last}
		}
	}
	return protocol.Reply(protocol.Members{"consumeTps": b.rates.ofGroup(name), "offsetTable": table})
}
