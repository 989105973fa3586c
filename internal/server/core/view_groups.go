package core

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/offsets"
)

// GroupRow is a consumer group's figures, for all its topics together.
type GroupRow struct {
	Name string `json:"group"`
	// Members counts the clients that are online.
	Members int `json:"members"`
	Topics  int `json:"topics"`
	// Backlog has the cause of the topic in which the group has waited longest.
	Backlog
	DeadLetters int64 `json:"deadLetters"`
	// Disagrees is set if its members subscribe to different topics, or with different filters.
	Disagrees bool `json:"disagrees"`
}

var groupColumns = columns[GroupRow]{
	name: func(g *GroupRow) string { return g.Name }, first: "group",
	others: map[string]func(a, b *GroupRow) int{
		"members":     func(a, b *GroupRow) int { return cmp.Compare(a.Members, b.Members) },
		"topics":      func(a, b *GroupRow) int { return cmp.Compare(a.Topics, b.Topics) },
		"lag":         func(a, b *GroupRow) int { return cmp.Compare(a.Lag, b.Lag) },
		"lagSeconds":  func(a, b *GroupRow) int { return cmp.Compare(a.LagSeconds, b.LagSeconds) },
		"getRate":     func(a, b *GroupRow) int { return cmp.Compare(a.GetRate, b.GetRate) },
		"deadLetters": func(a, b *GroupRow) int { return cmp.Compare(a.DeadLetters, b.DeadLetters) },
	},
}

// groupRow sums up the lag of a group's topics.
func (c *Core) groupRow(g *consumption, topics []LagRow) GroupRow {
	row := GroupRow{Name: g.name, Members: g.clients, Disagrees: g.disagrees, DeadLetters: g.dead}
	for _, t := range topics {
		if c.kindOf(t.Topic) != RetryTopic {
			row.Topics++
		}
		if t.Cause != "" && (row.Cause == "" || t.LagSeconds > row.LagSeconds) {
			row.Cause, row.Why = t.Cause, t.Why
		}
		row.Lag, row.LagSeconds = row.Lag+t.Lag, max(row.LagSeconds, t.LagSeconds)
		row.Leased, row.Retrying = row.Leased+t.Leased, row.Retrying+t.Retrying
	}
	row.GetRate = c.rates.group(g.name, "")
	return row
}

// GroupListing is a request for a page of consumer groups.
type GroupListing struct {
	Listing
	// Behind keeps the groups whose lag has a cause, and DeadLetters those that have some.
	Behind      bool `json:"behind,omitempty"`
	DeadLetters bool `json:"deadLetters,omitempty"`
}

// ListGroups returns a page of the groups that the caller may see. Its figures are from a [tally].
func (c *Core) ListGroups(ctx context.Context, from Caller, l GroupListing) (Page[GroupRow], error) {
	s, err := c.tally(ctx)
	if err != nil {
		return Page[GroupRow]{}, err
	}
	return s.groups.page(from, l.Listing, func(g *GroupRow) bool {
		return (!l.Behind || g.Cause != "") && (!l.DeadLetters || g.DeadLetters > 0) && from.mayOnGroup(g.Name, acl.Get) == nil
	})
}

// GroupName is a request that names a consumer group.
type GroupName struct {
	Group string `json:"group"`
}

// GroupDetail is all that is shown of one group, apart from its topics and members.
type GroupDetail struct {
	GroupRow
	Enabled      bool `json:"enabled"`
	Ordered      bool `json:"ordered"`
	MayBroadcast bool `json:"broadcast"`
	MaxRetries   int  `json:"maxRetries"`
	// Leases is set if it acknowledges each message, as POP and gRPC consumers do.
	Leases bool `json:"leases"`
	// Broadcasts is set if its members keep their own offsets, so that the broker knows of no lag.
	Broadcasts bool `json:"broadcasts"`
	// Subscriptions has what its members subscribe to, the most common first. They agree if there is one.
	Subscriptions []SubscriptionRow `json:"subscriptions"`
	// These say what the caller may do with it.
	MayEdit   bool `json:"mayEdit"`
	MayRemove bool `json:"mayRemove"`
	MayReset  bool `json:"mayReset"` // in the topics that it may change
}

// SubscriptionRow is the topics and filters that some of a group's members subscribe to.
type SubscriptionRow struct {
	Subscribed string `json:"subscribed"`
	Members    int    `json:"members"`
	// ClientID is the first of those members.
	ClientID string `json:"clientId"`
}

const maxSubscriptionRows = 20

// ShowGroup returns a group's settings and figures.
func (c *Core) ShowGroup(ctx context.Context, from Caller, name GroupName) (GroupDetail, error) {
	g, err := c.inspectGroup(ctx, from, name.Group)
	if err != nil {
		return GroupDetail{}, err
	}
	changeable := !c.IsReplica()
	return GroupDetail{
		GroupRow: c.groupRow(g, c.lagRows(ctx, g)),
		Enabled:  g.settings.MayConsume, Ordered: g.settings.Ordered, MayBroadcast: g.settings.MayBroadcast, MaxRetries: g.settings.MaxRetries,
		Leases:     slices.ContainsFunc(g.positions, func(p engine.Position) bool { return p.Leases && !record.IsRetryOrDead(p.Queue.Topic) }),
		Broadcasts: g.consumer.Broadcasts(), Subscriptions: subscriptionRows(c.members.Clients(members.ConsumerGroup(g.name))),
		MayEdit:   changeable && from.mayOnGroup(g.name, acl.Create) == nil,
		MayRemove: changeable && from.mayOnGroup(g.name, acl.Delete) == nil,
		MayReset:  changeable && from.mayOnGroup(g.name, acl.Update) == nil,
	}, nil
}

// inspectGroup returns a group's consumption as it is now.
func (c *Core) inspectGroup(ctx context.Context, from Caller, name string) (*consumption, error) {
	if err := from.mayOnGroup(name, acl.Get); err != nil {
		return nil, err
	}
	positions, err := c.groupPositions(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.consumptionOf(ctx, name, positions)
}

// groupPositions returns an error for a group that is not shown. One that receives through the
// library is not in the table, and one that was deleted without its offsets still has those.
func (c *Core) groupPositions(ctx context.Context, name string) ([]engine.Position, error) {
	if name == "" {
		return nil, fault.Invalid("the request names no group")
	}
	positions, err := c.store.Positions(ctx, offsets.Choice{Group: name})
	if _, listed := c.groups.Get(name); err == nil && (!listed && len(positions) == 0 || isSystemGroup(name)) {
		return nil, noGroup(name)
	}
	return positions, err
}

func subscriptionRows(clients []members.Member) []SubscriptionRow {
	rows, index := []SubscriptionRow{}, map[string]int{}
	for _, m := range clients {
		if m.Subscribed == "" {
			continue
		}
		if _, found := index[m.Subscribed]; !found {
			index[m.Subscribed] = len(rows)
			rows = append(rows, SubscriptionRow{Subscribed: m.Subscribed, ClientID: m.ClientID})
		}
		rows[index[m.Subscribed]].Members++
	}
	slices.SortStableFunc(rows, func(a, b SubscriptionRow) int { return cmp.Compare(b.Members, a.Members) })
	return rows[:min(len(rows), maxSubscriptionRows)]
}

// MemberRow is a client that is online in a consumer group.
type MemberRow struct {
	ClientID string `json:"clientId"`
	Addr     string `json:"addr"`
	Language string `json:"language"`
	// Account is the one that has signed its heartbeat, if any has.
	Account    string `json:"account"`
	Subscribed string `json:"subscribed"`
}

var memberColumns = columns[MemberRow]{
	name: func(m *MemberRow) string { return m.ClientID + " " + m.Addr }, first: "clientId",
	others: map[string]func(a, b *MemberRow) int{
		"addr":       func(a, b *MemberRow) int { return cmp.Compare(a.Addr, b.Addr) },
		"subscribed": func(a, b *MemberRow) int { return cmp.Compare(a.Subscribed, b.Subscribed) },
	},
}

// MemberListing is a request for a page of a group's members.
type MemberListing struct {
	Listing
	Group string `json:"group"`
}

// ListMembers returns a page of a group's members.
func (c *Core) ListMembers(ctx context.Context, from Caller, l MemberListing) (Page[MemberRow], error) {
	if _, err := c.inspectGroup(ctx, from, l.Group); err != nil {
		return Page[MemberRow]{}, err
	}
	var rows []MemberRow
	for _, m := range c.members.Clients(members.ConsumerGroup(l.Group)) {
		rows = append(rows, MemberRow{m.ClientID, m.Session.Addr().String(), m.Language, m.Account, m.Subscribed})
	}
	return memberColumns.page(from, rows, l.Listing)
}

var lagColumns = columns[LagRow]{
	name: func(l *LagRow) string { return l.Group + " " + l.Topic }, first: "group",
	others: map[string]func(a, b *LagRow) int{
		"topic":      func(a, b *LagRow) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group)) },
		"lag":        func(a, b *LagRow) int { return cmp.Compare(a.Lag, b.Lag) },
		"lagSeconds": func(a, b *LagRow) int { return cmp.Compare(a.LagSeconds, b.LagSeconds) },
		"getRate":    func(a, b *LagRow) int { return cmp.Compare(a.GetRate, b.GetRate) },
	},
}

// LagListing is a request for a page of the lag of groups in topics. Group and Topic select.
type LagListing struct {
	Listing
	Group string `json:"group,omitempty"`
	Topic string `json:"topic,omitempty"`
}

// ListLag returns a page of the pairs of group and topic that the caller may see. Without a
// Group, its figures are from a [tally].
func (c *Core) ListLag(ctx context.Context, from Caller, l LagListing) (Page[LagRow], error) {
	if l.Topic != "" {
		if _, err := c.Topic(from, l.Topic); err != nil {
			return Page[LagRow]{}, err
		}
	}
	visible := func(row *LagRow) bool {
		return (l.Topic == "" || row.Topic == l.Topic) && from.mayOnOffsets(row.Group, row.Topic, acl.Get) == nil
	}
	if l.Group != "" {
		g, err := c.inspectGroup(ctx, from, l.Group)
		if err != nil {
			return Page[LagRow]{}, err
		}
		return lagColumns.rank(c.lagRows(ctx, g), l.Sort).page(from, l.Listing, visible)
	}
	s, err := c.tally(ctx)
	if err != nil {
		return Page[LagRow]{}, err
	}
	return s.lag.page(from, l.Listing, visible)
}

var offsetColumns = columns[OffsetRow]{
	name: func(o *OffsetRow) string { return strconv.Itoa(o.ID) }, first: "queueId",
	others: map[string]func(a, b *OffsetRow) int{
		"lag":        func(a, b *OffsetRow) int { return cmp.Compare(a.Lag, b.Lag) },
		"lagSeconds": func(a, b *OffsetRow) int { return cmp.Compare(a.LagSeconds, b.LagSeconds) },
	},
}

// OffsetListing is a request for a page of a group's offsets in a topic.
type OffsetListing struct {
	Listing
	Group string `json:"group"`
	Topic string `json:"topic"`
}

// ListOffsets returns a page of a topic's queues, each with a group's progress in it.
func (c *Core) ListOffsets(ctx context.Context, from Caller, l OffsetListing) (Page[OffsetRow], error) {
	if err := from.mayOnOffsets(l.Group, l.Topic, acl.Get); err != nil {
		return Page[OffsetRow]{}, err
	}
	g, err := c.inspectGroup(ctx, from, l.Group)
	if err != nil {
		return Page[OffsetRow]{}, err
	}
	t, err := c.findTopic(l.Topic)
	positions := slices.DeleteFunc(g.positions, func(p engine.Position) bool { return p.Queue.Topic != l.Topic })
	if err != nil && len(positions) == 0 {
		return Page[OffsetRow]{}, err
	}
	return offsetColumns.page(from, c.offsetRows(ctx, GroupTopic{l.Group, l.Topic}, t.ReadQueues, positions), l.Listing)
}

// settingsOf returns a group's settings, or the defaults if it is not in the table.
func (c *Core) settingsOf(group string) catalog.Group {
	if g, found := c.groups.Get(group); found {
		return g
	}
	return catalog.NewGroup(group)
}
