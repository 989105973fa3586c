package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/acl"
)

func (m *adminApp) aclCommand() *cobra.Command {
	return noun(&cobra.Command{
		Use: "acl", Aliases: []string{"acls"}, Short: "List, show, create, change and delete the policies of ACL 2.0",
		Long: `A user's policies have an entry for each RESOURCE, which allows or denies actions on it.
A RESOURCE is '*', or Topic:, Group: or Cluster: with a NAME, a 'PREFIX*' or '*'.
The most specific entry that matches a request decides. Without one, it is denied.`,
	}, m.aclListCommand(), m.aclShowCommand(), m.aclCreateCommand(), m.aclChangeCommand(), m.aclDeleteCommand())
}

type entryJSON struct {
	User       string `json:"username"`
	PolicyType string `json:"policyType"`
	acl.Entry
}

func entriesOf(u acl.User) (entries []entryJSON) {
	for _, p := range u.Policies {
		for _, e := range p.Entries {
			entries = append(entries, entryJSON{u.Name, p.Type, e})
		}
	}
	return entries
}

var entryListing = listing[entryJSON]{
	columns: []display.Column{left("USER"), left("POLICY"), left("RESOURCE"), left("DECISION"), left("ACTIONS"), left("FROM")},
	cells: func(e entryJSON) []string {
		return []string{e.User, e.PolicyType, e.Resource, e.Decision, strings.Join(e.Actions, ","), cmp.Or(strings.Join(e.SourceIPs, ","), "anywhere")}
	},
	none: "no entries", key: func(e entryJSON) string { return e.User },
}

// printEntries prints the entries whose resource contains filter.
func (m *adminApp) printEntries(users []placed[acl.User], filter string) error {
	var entries []placed[entryJSON]
	for _, u := range users {
		for _, e := range entriesOf(u.value) {
			if strings.Contains(strings.ToLower(e.Resource), strings.ToLower(filter)) {
				entries = append(entries, placed[entryJSON]{u.broker, e})
			}
		}
	}
	return entryListing.print(m, entries)
}

func (m *adminApp) aclListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the entries of all users' policies", Example: "  silo admin acl list --filter orders"}
	filter := command.Flags().String("filter", "", "only resources that contain this `TEXT`, in any letter case")
	return m.online(command, func(ctx context.Context, _ []string) error {
		users, err := m.users(ctx)
		if err != nil {
			return err
		}
		return m.printEntries(users, *filter)
	})
}

func (m *adminApp) aclShowCommand() *cobra.Command {
	command := &cobra.Command{Use: "show USER", Short: "Show the entries of one user's policies", Example: "  silo admin acl show billing"}
	return m.online(command, func(ctx context.Context, args []string) error {
		users, err := m.user(ctx, args[0])
		if err != nil {
			return err
		}
		return m.printEntries(users, "")
	})
}

// chosenEntries is what the arguments USER RESOURCE... and the flag --default name.
type chosenEntries struct {
	user, policyType string
	resources        []string
	found            []placed[acl.User]
}

// onEntries sets up a command whose arguments are USER RESOURCE....
func (m *adminApp) onEntries(command *cobra.Command, run func(context.Context, chosenEntries) error) *cobra.Command {
	isDefault := command.Flags().Bool("default", false, "use the Default policy, which counts where no entry of the Custom one matches")
	return m.online(command, func(ctx context.Context, args []string) (err error) {
		c := chosenEntries{user: args[0], policyType: acl.Custom}
		if *isDefault {
			c.policyType = acl.Default
		}
		for _, text := range args[1:] {
			resource, err := acl.Pattern(text)
			if err != nil {
				return usagef("%v", err)
			} else if !slices.Contains(c.resources, resource) {
				c.resources = append(c.resources, resource)
			}
		}
		if c.found, err = m.user(ctx, c.user); err != nil {
			return err
		}
		return run(ctx, c)
	})
}

// at returns a broker's entry for each resource. It fails unless all exist, or if they are to be new, none.
func (c chosenEntries) at(b admin.Broker, areNew bool) (entries []acl.Entry, err error) {
	all := entriesOf(c.found[slices.Index(brokersOf(c.found), b)].value)
	for _, resource := range c.resources {
		switch i := slices.IndexFunc(all, func(e entryJSON) bool { return e.PolicyType == c.policyType && e.Resource == resource }); {
		case i >= 0 && areNew:
			return nil, fmt.Errorf("%s has an entry for %s already; to replace its actions, run silo admin acl change", c.user, resource)
		case i >= 0:
			entries = append(entries, all[i].Entry)
		case areNew:
			entries = append(entries, acl.Entry{Resource: resource, Decision: acl.Allow})
		default:
			return nil, fmt.Errorf("the %s policy of %s has no entry for %s; see silo admin acl show", c.policyType, c.user, resource)
		}
	}
	return entries, nil
}

// putEntries sets up a command that creates or changes entries.
func (m *adminApp) putEntries(command *cobra.Command, areNew bool, outcome string) *cobra.Command {
	flags := command.Flags()
	actions := flags.StringSlice("actions", nil, "the `ACTIONS`, separated by commas: Pub, Sub, Create, Update, Delete, Get, List or All")
	sources := flags.StringSlice("from", nil, "only for requests from these `ADDRESSES` or CIDR ranges, or anywhere")
	deny := flags.Bool("deny", false, "deny the actions; allow them again with --deny=false")
	return m.onEntries(changes(command), func(ctx context.Context, c chosenEntries) error {
		switch {
		case len(*actions) == 0 && (areNew || flags.Changed("actions")):
			return usagef("--actions is missing; to send a user needs Pub, and to consume Sub")
		case len(*sources) == 0 && flags.Changed("from"):
			return usagef("--from is empty; for any address, write --from anywhere")
		case !flags.Changed("actions") && !flags.Changed("from") && !flags.Changed("deny"):
			return usagef("nothing to change; give --actions, --from or --deny")
		case slices.Equal(*sources, []string{"anywhere"}):
			*sources = nil
		}
		m.changeUser(brokersOf(c.found), outcome, "entries of", c.user, func(b admin.Broker) error {
			entries, err := c.at(b, areNew)
			if err != nil {
				return err
			}
			for i, e := range entries {
				entries[i].Actions = *cmp.Or(given(flags, "actions", actions), &e.Actions)
				entries[i].SourceIPs = *cmp.Or(given(flags, "from", sources), &e.SourceIPs)
				if flags.Changed("deny") {
					entries[i].Decision = map[bool]string{true: acl.Deny, false: acl.Allow}[*deny]
				}
			}
			return m.client.Grant(ctx, b, c.user, acl.Policy{Type: c.policyType, Entries: entries})
		})
		return nil
	})
}

func (m *adminApp) aclCreateCommand() *cobra.Command {
	return m.putEntries(&cobra.Command{
		Use:   "create USER RESOURCE... --actions ACTIONS",
		Short: "Allow or deny a user actions on resources",
		Example: `  silo admin acl create billing Topic:orders Group:billing --actions Sub,Get
  silo admin acl create shop 'Topic:shop-*' --actions Pub --from 192.0.2.0/24
  silo admin acl create shop Topic:shop-audit --actions All --deny`,
	}, true, "created")
}

func (m *adminApp) aclChangeCommand() *cobra.Command {
	return m.putEntries(&cobra.Command{
		Use:     "change USER RESOURCE...",
		Short:   "Change the actions, addresses or decision of entries",
		Long:    "Replace the parts of the entries whose flags are given, and keep the others.",
		Example: "  silo admin acl change billing Topic:orders --actions Pub,Sub,Get",
	}, false, "changed")
}

func (m *adminApp) aclDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "delete USER [RESOURCE...]",
		Short:   "Delete a user's entries for some resources, or all of its policies",
		Example: "  silo admin acl delete billing Topic:orders",
	}
	return m.onEntries(m.destructive(command), func(ctx context.Context, c chosenEntries) error {
		what, resources := "the entries for "+strings.Join(c.resources, ", "), c.resources
		if len(resources) == 0 && c.policyType == acl.Default {
			return usagef("--default needs a RESOURCE; without one, both policies are deleted")
		} else if len(resources) == 0 {
			what, resources = "all entries", []string{""}
		}
		if err := m.confirm(ctx, "delete %s from the policies of %s on %s", what, c.user, labels(brokersOf(c.found))); err != nil {
			return err
		}
		m.changeUser(brokersOf(c.found), "deleted", "entries of", c.user, func(b admin.Broker) error {
			if _, err := c.at(b, false); err != nil {
				return err
			}
			for i, resource := range resources {
				if err := m.client.Revoke(ctx, b, c.user, c.policyType, resource); err != nil {
					return fmt.Errorf("%w (%d of %d are deleted)", err, i, len(resources))
				}
			}
			return nil
		})
		return nil
	})
}
