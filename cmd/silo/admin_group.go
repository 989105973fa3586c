package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) groupCommand() *cobra.Command {
	return noun(&cobra.Command{Use: "group", Aliases: []string{"groups"}, Short: "List, show, create, change and delete consumer groups"},
		m.groupListCommand(), m.groupShowCommand(), m.groupCreateCommand(), m.groupChangeCommand(), m.groupDeleteCommand())
}

func (m *adminApp) groupListCommand() *cobra.Command {
	var request core.GroupListing
	var filter string
	command := &cobra.Command{
		Use:   "list",
		Short: "List the consumer groups",
		Long: `List the consumer groups, with a row for each broker that has one. AGE is that of
the oldest message that the group has not handled, and DEAD counts its dead letters.`,
		Example: `  silo admin group list
  silo admin group list --behind --json`,
	}
	command.Flags().BoolVar(&request.Behind, "behind", false, "only groups that don't keep up")
	command.Flags().BoolVar(&request.DeadLetters, "dead-letters", false, "only groups that have dead letters")
	command.Flags().StringVar(&filter, "filter", "", "only names that contain this `TEXT`, in any letter case")
	return m.online(command, func(ctx context.Context, _ []string) error {
		groups, err := gatherList(ctx, m, "", api.ListGroups, func(l core.Listing) core.GroupListing {
			l.Filter = filter
			return core.GroupListing{Listing: l, Behind: request.Behind, DeadLetters: request.DeadLetters}
		})
		if err != nil {
			return err
		}
		return listing[core.GroupRow]{
			columns: []display.Column{left("GROUP"), right("MEMBERS"), right("TOPICS"), right("LAG"), right("AGE"), right("OUT/S"), right("DEAD"), left("WHY")},
			cells: func(g core.GroupRow) []string {
				return []string{g.Name, number(g.Members), number(g.Topics), number(g.Lag), seconds(g.LagSeconds), rate(g.GetRate), number(g.DeadLetters), whyBehind(g)}
			},
			none: "no groups", key: func(g core.GroupRow) string { return g.Name },
		}.print(m, groups)
	})
}

func whyBehind(g core.GroupRow) string {
	if g.Why == "" && g.Disagrees {
		return "Its members' subscriptions disagree."
	}
	return g.Why
}

type groupJSON struct {
	core.GroupDetail
	Lags []core.LagRow `json:"lags"`
}

func (m *adminApp) groupShowCommand() *cobra.Command {
	command := &cobra.Command{Use: "show GROUP", Short: "Show a group's settings, subscriptions and lag", Example: "  silo admin group show billing"}
	return m.online(command, func(ctx context.Context, args []string) error {
		found, err := gather(ctx, m, "", func(b admin.Broker) (g groupJSON, err error) {
			if g.GroupDetail, err = admin.Call(ctx, m.client, b, api.ShowGroup, core.GroupName{Group: args[0]}); err == nil {
				g.Lags, err = admin.All(ctx, m.client, b, api.ListLag, lagOf(args[0], ""))
			}
			return g, err
		})
		for _, g := range found {
			if err := m.printGroup(g.broker, g.value); err != nil {
				return err
			}
		}
		return err
	})
}

func (m *adminApp) printGroup(b admin.Broker, g groupJSON) error {
	if m.json {
		return m.printAt(b, g)
	}
	fields := [][2]string{
		{"group", g.Name}, {"enabled", yesNo(g.Enabled)}, {"ordered", yesNo(g.Ordered)}, {"may broadcast", yesNo(g.MayBroadcast)},
		{"max retries", number(g.MaxRetries)}, {"members", number(g.Members)}, {"dead letters", number(g.DeadLetters)},
	}
	for _, s := range g.Subscriptions {
		fields = append(fields, [2]string{"subscription", fmt.Sprintf("%s (%s, such as %s)", s.Subscribed, display.Count(s.Members, "member"), s.ClientID)})
	}
	if g.Disagrees {
		fields = append(fields, [2]string{"warning", "its members' subscriptions disagree, so messages may be skipped; give them all the same one"})
	}
	if g.Broadcasts {
		fields = append(fields, [2]string{"note", "it broadcasts, so its members keep their own offsets, and the broker knows of no lag"})
	}
	if err := m.printDetail(b, fields); err != nil {
		return err
	}
	return lagListing.printPart(m, g.Lags)
}

// groupFlags adds the flags for a group's settings. The function returns those that were given.
func groupFlags(flags *pflag.FlagSet) func(group string) core.GroupChange {
	enabled := flags.Bool("enabled", true, "let it consume; pause it with --enabled=false")
	ordered := flags.Bool("ordered", false, "deliver each message group in order to POP and gRPC consumers")
	broadcast := flags.Bool("broadcast", true, "let its members consume by broadcast; forbid it with --broadcast=false")
	retries := flags.Int("max-retries", 0, "a message becomes a dead letter after `N` retries, unless its consumer says otherwise")
	return func(group string) core.GroupChange {
		return core.GroupChange{
			Group: group, Enabled: given(flags, "enabled", enabled), Ordered: given(flags, "ordered", ordered),
			MayBroadcast: given(flags, "broadcast", broadcast), MaxRetries: given(flags, "max-retries", retries),
		}
	}
}

func (m *adminApp) groupCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create GROUP",
		Short: "Create a consumer group",
		Long: `Create a consumer group on every master, or on those that --broker or --cluster
chooses. By default it retries a message 16 times. A master that has the group
already keeps it as it is, and counts as a failure.`,
		Example: `  silo admin group create billing
  silo admin group create ledger --ordered --max-retries 3`,
	}
	settings := groupFlags(command.Flags())
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		masters, err := m.masters(ctx)
		change(ctx, m, masters, api.CreateGroup, settings(args[0]), outcomeJSON{Outcome: "created", Group: args[0]})
		return err
	})
}

func (m *adminApp) groupChangeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "change GROUP",
		Short: "Change some of a group's settings",
		Long:  "Change the settings whose flags are given, on each master that has the group.",
		Example: `  silo admin group change billing --max-retries 5
  silo admin group change billing --enabled=false`,
	}
	settings := groupFlags(command.Flags())
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		name, edit := args[0], settings(args[0])
		if edit == (core.GroupChange{Group: name}) {
			return usagef("nothing to change; give a setting, such as --max-retries 5 or --enabled=false")
		}
		found, err := gatherCall(ctx, m, "", api.ShowGroup, core.GroupName{Group: name})
		change(ctx, m, brokersOf(found), api.EditGroup, edit, outcomeJSON{Outcome: "changed", Group: name})
		return err
	})
}

func (m *adminApp) groupDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete GROUP",
		Short: "Delete a consumer group and its offsets",
		Long: `Delete a consumer group with its offsets, leases and retries, on each master that
has it. This can't be undone. Its dead letters stay in the topic %DLQ%GROUP.`,
		Example: "  silo admin group delete billing",
	}
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		name := core.GroupName{Group: args[0]}
		found, err := gatherCall(ctx, m, "", api.ShowGroup, name)
		if err != nil {
			return err
		}
		var lag int64
		var members int
		for _, g := range found {
			lag, members = lag+g.value.Lag, max(members, g.value.Members) // a member connects to every broker
		}
		if err := m.confirm(ctx, "delete the group %s on %s, with its offsets, leases and retries; it is %s behind, and has %s online",
			name.Group, labels(brokersOf(found)), display.Count(lag, "message"), display.Count(members, "member")); err != nil {
			return err
		}
		deleted := change(ctx, m, brokersOf(found), api.RemoveGroup, name, outcomeJSON{Outcome: "deleted", Group: name.Group})
		return m.client.ClearRoutes(ctx, record.RetryPrefix+name.Group, deleted)
	})
}

func (m *adminApp) membersCommand() *cobra.Command {
	command := &cobra.Command{Use: "members GROUP", Short: "List the clients that are online in a consumer group", Example: "  silo admin members billing"}
	return m.online(command, func(ctx context.Context, args []string) error {
		members, err := gatherList(ctx, m, "", api.ListMembers, func(l core.Listing) core.MemberListing { return core.MemberListing{Listing: l, Group: args[0]} })
		if err != nil {
			return err
		}
		return listing[core.MemberRow]{
			columns: []display.Column{left("CLIENT ID"), left("ADDRESS"), left("LANGUAGE"), left("ACCOUNT"), left("SUBSCRIPTION")},
			cells: func(r core.MemberRow) []string {
				return []string{r.ClientID, r.Addr, r.Language, orDash(r.Account), orDash(r.Subscribed)}
			},
			none: "no member is online", key: func(r core.MemberRow) string { return r.ClientID },
		}.print(m, members)
	})
}
