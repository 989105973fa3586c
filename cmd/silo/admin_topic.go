package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

func (m *adminApp) topicCommand() *cobra.Command {
	return noun(&cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "List, show, create, change and delete topics"},
		m.topicListCommand(), m.topicShowCommand(), m.topicCreateCommand(), m.topicChangeCommand(), m.topicDeleteCommand())
}

func (m *adminApp) topicListCommand() *cobra.Command {
	var all bool
	var filter string
	command := &cobra.Command{
		Use:   "list",
		Short: "List the topics",
		Long: `List the topics, with a row for each broker that has one. IN/S and OUT/S are
messages a second. LAG is that of the group which is furthest behind.`,
		Example: `  silo admin topic list
  silo admin topic list --all --filter billing --json`,
	}
	command.Flags().BoolVar(&all, "all", false, "include retry, dead-letter and system topics")
	command.Flags().StringVar(&filter, "filter", "", "only names that contain this `TEXT`, in any letter case")
	return m.online(command, func(ctx context.Context, _ []string) error {
		topics, err := gatherList(ctx, m, "", api.ListTopics, func(l core.Listing) core.TopicListing {
			l.Filter = filter
			return core.TopicListing{Listing: l, All: all}
		})
		if err != nil {
			return err
		}
		return listing[core.TopicRow]{
			columns: []display.Column{
				left("TOPIC"), left("TYPE"), right("QUEUES"), left("ACCESS"), right("MESSAGES"), right("IN/S"), right("OUT/S"), right("GROUPS"), right("LAG"),
			},
			cells: func(t core.TopicRow) []string {
				return []string{t.Name, topicType(t), queueCounts(t), access(t), number(t.Messages), rate(t.PutRate), rate(t.GetRate), number(t.Groups), number(t.Lag)}
			},
			none: "no topics", key: func(t core.TopicRow) string { return t.Name },
		}.print(m, topics)
	})
}

func topicType(t core.TopicRow) string { return cmp.Or(string(t.Type), "any") }

func queueCounts(t core.TopicRow) string {
	if t.ReadQueues == t.WriteQueues {
		return number(t.ReadQueues)
	}
	return number(t.ReadQueues) + " read, " + number(t.WriteQueues) + " write"
}

func access(t core.TopicRow) string {
	switch {
	case t.Readable && t.Writable:
		return "read-write"
	case t.Readable:
		return "read-only"
	case t.Writable:
		return "write-only"
	}
	return "none"
}

type topicJSON struct {
	core.TopicDetail
	Queues    []core.QueueRow `json:"queues"`
	Consumers []core.LagRow   `json:"consumers"`
}

func (m *adminApp) topicShowCommand() *cobra.Command {
	command := &cobra.Command{Use: "show TOPIC", Short: "Show a topic's settings, queues and consumers", Example: "  silo admin topic show orders"}
	return m.online(command, func(ctx context.Context, args []string) error {
		name := args[0]
		found, err := gather(ctx, m, name, func(b admin.Broker) (t topicJSON, err error) {
			if t.TopicDetail, err = admin.Call(ctx, m.client, b, api.ShowTopic, core.TopicName{Topic: name}); err != nil {
				return t, err
			}
			if t.Queues, err = admin.All(ctx, m.client, b, api.ListQueues, func(l core.Listing) core.QueueListing { return core.QueueListing{Listing: l, Topic: name} }); err != nil {
				return t, err
			}
			t.Consumers, err = admin.All(ctx, m.client, b, api.ListLag, lagOf("", name))
			return t, err
		})
		for _, t := range found {
			if err := m.printTopic(t.broker, t.value); err != nil {
				return err
			}
		}
		return err
	})
}

func (m *adminApp) printTopic(b admin.Broker, t topicJSON) error {
	if m.json {
		return m.printAt(b, t)
	}
	fields := [][2]string{
		{"topic", t.Name}, {"type", topicType(t.TopicRow)}, {"queues", queueCounts(t.TopicRow)}, {"access", access(t.TopicRow)},
		{"messages", number(t.Messages)}, {"rates", rate(t.PutRate) + " in and " + rate(t.GetRate) + " out a second"},
	}
	for _, name := range slices.Sorted(maps.Keys(t.Attributes)) {
		fields = append(fields, [2]string{"attribute", name + "=" + t.Attributes[name]})
	}
	if err := m.printDetail(b, fields); err != nil {
		return err
	}
	if err := queueListing.printPart(m, t.Queues); err != nil {
		return err
	}
	return lagListing.printPart(m, t.Consumers)
}

var queueListing = listing[core.QueueRow]{
	columns: []display.Column{right("QUEUE"), right("MIN OFFSET"), right("MAX OFFSET"), right("MESSAGES"), left("OLDEST"), left("NEWEST")},
	cells: func(q core.QueueRow) []string {
		return []string{number(q.ID), number(q.Min), number(q.Max), number(q.Messages), timestamp(q.FirstMillis), timestamp(q.LastMillis)}
	},
}

// given returns a flag's value, or nil if the command line does not have the flag.
func given[T any](flags *pflag.FlagSet, name string, value *T) *T {
	if flags.Changed(name) {
		return value
	}
	return nil
}

// topicFlags adds the flags for a topic's settings. The function returns those that were given.
func topicFlags(flags *pflag.FlagSet) func(topic string) core.TopicChange {
	both := flags.Int("queues", 0, "`N` queues on each broker, for reading and writing")
	read := flags.Int("read-queues", 0, "consumers read the first `N` queues")
	write := flags.Int("write-queues", 0, "producers write to the first `N` queues")
	readable := flags.Bool("readable", true, "let consumers read; turn it off with --readable=false")
	writable := flags.Bool("writable", true, "let producers send; turn it off with --writable=false")
	kind := flags.String("type", "", "the `TYPE` of message that it takes: NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY, MIXED, or any")
	return func(topic string) core.TopicChange {
		if strings.EqualFold(*kind, "any") {
			*kind = ""
		}
		return core.TopicChange{
			Topic:       topic,
			ReadQueues:  cmp.Or(given(flags, "read-queues", read), given(flags, "queues", both)),
			WriteQueues: cmp.Or(given(flags, "write-queues", write), given(flags, "queues", both)),
			Readable:    given(flags, "readable", readable), Writable: given(flags, "writable", writable), Type: given(flags, "type", kind),
		}
	}
}

func (m *adminApp) topicCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create TOPIC",
		Short: "Create a topic",
		Long: `Create a topic on every master, or on those that --broker or --cluster chooses.
By default it has 4 queues on each, and takes messages of any type. A master that
has the topic already keeps it as it is, and counts as a failure.`,
		Example: `  silo admin topic create orders --queues 8
  silo admin topic create payments --type FIFO --broker broker-a`,
	}
	settings := topicFlags(command.Flags())
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		masters, err := m.masters(ctx)
		change(ctx, m, masters, api.CreateTopic, settings(args[0]), outcomeJSON{Outcome: "created", Topic: args[0]})
		return err
	})
}

func (m *adminApp) topicChangeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "change TOPIC",
		Short: "Change some of a topic's settings",
		Long:  "Change the settings whose flags are given, on each master that has the topic.",
		Example: `  silo admin topic change orders --queues 16
  silo admin topic change orders --writable=false`,
	}
	settings := topicFlags(command.Flags())
	return m.online(changes(command), func(ctx context.Context, args []string) error {
		name, edit := args[0], settings(args[0])
		if edit == (core.TopicChange{Topic: name}) {
			return usagef("nothing to change; give a setting, such as --queues 16 or --writable=false")
		}
		found, err := gatherCall(ctx, m, name, api.ShowTopic, core.TopicName{Topic: name})
		change(ctx, m, brokersOf(found), api.EditTopic, edit, outcomeJSON{Outcome: "changed", Topic: name})
		return err
	})
}

func (m *adminApp) topicDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete TOPIC",
		Short: "Delete a topic and its messages",
		Long: `Delete a topic with its messages, timers and consumer offsets, on each master that
has it, and clear its routes on the name servers. This can't be undone.`,
		Example: `  silo admin topic delete orders
  silo admin topic delete orders --yes`,
	}
	return m.online(m.destructive(command), func(ctx context.Context, args []string) error {
		name := core.TopicName{Topic: args[0]}
		found, err := gatherCall(ctx, m, name.Topic, api.ShowTopic, name)
		if err != nil {
			return err
		}
		var messages int64
		for _, t := range found {
			messages += t.value.Messages
		}
		if err := m.confirm(ctx, "delete the topic %s on %s, with its %s, its timers and its consumer offsets", name.Topic, labels(brokersOf(found)), display.Count(messages, "message")); err != nil {
			return err
		}
		deleted := change(ctx, m, brokersOf(found), api.RemoveTopic, name, outcomeJSON{Outcome: "deleted", Topic: name.Topic})
		return m.client.ClearRoutes(ctx, name.Topic, deleted)
	})
}
