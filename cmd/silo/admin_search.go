package main

import (
	"context"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

var foundListing = listing[core.Message]{
	columns: []display.Column{left("TOPIC"), right("QUEUE"), right("OFFSET"), left("STORED")},
	cells: func(m core.Message) []string {
		return []string{m.Topic, number(m.QueueID), number(m.QueueOffset), timestamp(m.StoreTimestamp)}
	},
	none: "no messages",
}

// searchFor returns the scan for a request. It reads the request and the selector anew at each step.
func (m *adminApp) searchFor(request *core.SearchRequest, choice *selector) scan[core.Message] {
	return scan[core.Message]{
		selector: choice, topic: request.Topic,
		step: func(ctx context.Context, b admin.Broker, paging core.Paging) ([]core.Message, core.Step, error) {
			next := *request
			next.Selection, next.Paging = choice.Selection, paging
			result, err := admin.Call(ctx, m.client, b, api.Search, next)
			return result.Messages, result.Step, err
		},
		message: func(found core.Message) core.Message { return found },
		order: func(found core.Message) int64 {
			if request.OldestFirst {
				return found.StoreTimestamp
			}
			return -found.StoreTimestamp
		},
	}
}

func (m *adminApp) searchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "search [TOPIC]",
		Short: "Print a topic's messages, or find some",
		Long: `Print the messages of a topic that meet all the conditions given, oldest first.
--key and --id use the index, and need no TOPIC. The other conditions read through
the topic, with a progress bar on a terminal, and Ctrl-C stops that. No offset changes.

With --json, the lines are those of "silo get --json", which "silo put" takes.

` + timeHelp,
		Example: `  silo admin search orders --newest-first --count 10
  silo admin search --key order-17
  silo admin search orders --since 2h --tag paid --sql "region = 'north'"
  silo admin search orders --queue 3 --offset 1207 --count 1 --json`,
	}
	flags := command.Flags()
	choice := newSelector(flags).withTimes("stored").withBodies()
	flags.StringVar(&choice.ID, "id", "", "only the message with this `ID`, be it the broker's or the client's (UNIQ_KEY)")
	queue := flags.IntP("queue", "q", 0, "only the queue with this `ID`")
	offset := flags.Int64("offset", 0, "start at this `OFFSET` of --queue")
	newestFirst := flags.Bool("newest-first", false, "go back in time")
	return m.online(command, func(ctx context.Context, args []string) error {
		request := core.SearchRequest{Topic: optional(args), QueueID: given(flags, "queue", queue), Offset: given(flags, "offset", offset), OldestFirst: !*newestFirst}
		switch {
		case request.Topic == "" && choice.Key == "" && choice.ID == "":
			return usagef("TOPIC is missing; only a search by --key or --id can do without")
		case request.Offset != nil && request.QueueID == nil:
			return usagef("--offset counts within one queue; give --queue too")
		}
		return m.searchFor(&request, choice).print(ctx, m, foundListing)
	})
}

func (m *adminApp) tailCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "tail TOPIC",
		Short: "Print a topic's messages as they arrive",
		Long: `Print a topic's messages as they arrive at any master, until Ctrl-C. No offset changes.
With --json, the lines are those of "silo get --json".

` + timeHelp,
		Example: `  silo admin tail orders
  silo admin tail orders --since 5m --tag paid --json`,
	}
	flags := command.Flags()
	choice := newSelector(flags).withBodies()
	flags.StringVar(&choice.since, "since", "", "start with the messages stored at or after this `TIME`")
	queue := flags.IntP("queue", "q", 0, "only the queue with this `ID`")
	return m.online(command, func(ctx context.Context, args []string) error {
		// The first step only finds out who has the topic, and where it ends, so it does not wait.
		request := core.SearchRequest{Topic: args[0], QueueID: given(flags, "queue", queue), Follow: true, WaitMillis: 1}
		search := m.searchFor(&request, choice)
		streams, err := search.begin(ctx, m)
		if err != nil {
			return err
		}
		m.note("following %s on %s; Ctrl-C stops", request.Topic, labels(brokersOf(streams)))
		request.WaitMillis = max(min(m.timeout/2, followWait).Milliseconds(), 1)
		return m.follow(ctx, search, streams)
	})
}

// followWait is how long a broker may hold a request of tail's while no message arrives.
const followWait = 5 * time.Second

// follow prints each broker's messages as they come, until all brokers have failed, or ctx ends.
func (m *adminApp) follow(ctx context.Context, search scan[core.Message], streams []placed[*stream[core.Message]]) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var printing sync.Mutex
	var printed int
	var printErr error
	// show reports whether to go on with that broker.
	show := func(b admin.Broker, step *stream[core.Message], err error) bool {
		printing.Lock()
		defer printing.Unlock()
		if err != nil && ctx.Err() == nil {
			m.fail(b, err)
		}
		step.reportProblems(m, b)
		for _, message := range step.items {
			if ctx.Err() != nil {
				break
			}
			printErr = search.printRow(m, foundListing, b, message)
			printed++
			if printErr != nil || printed == search.count {
				stop()
			}
		}
		if m.flush() != nil { // the last flush returns the error again
			stop()
		}
		return err == nil && ctx.Err() == nil
	}
	var following sync.WaitGroup
	for _, at := range streams {
		following.Go(func() {
			for err := error(nil); show(at.broker, at.value, err); {
				_, err = search.advance(ctx, m, at.broker, at.value)
			}
		})
	}
	following.Wait()
	return printErr
}
