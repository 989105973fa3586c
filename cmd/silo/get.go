package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/browse"
	"github.com/silo/silo/internal/record"
)

type getFlags struct {
	messagePrinter
	choice   browse.Choice
	from, id string
	count    int
	follow   bool
	waiting  bool
}

// errEnough stops the reader when --count is reached.
var errEnough = errors.New("enough messages")

func (a *app) getCommand() *cobra.Command {
	g := &getFlags{messagePrinter: messagePrinter{app: a}}
	command := &cobra.Command{
		Use:   "get DIR",
		Short: "Print messages from the queues",
		Long: `Print messages queue by queue: all of them, or those that the flags choose.

Offsets that are expired, lost or damaged are named on standard error. After
damage the rest is still printed, and the exit status is 3.

With --waiting, print the timed and delayed messages that have not been delivered,
with their due times. --topic and --queue then choose by destination, and --from
takes the TIME from which they were stored.

` + timeHelp,
		Example: `  silo get data --topic orders --queue 0 --from 100 --count 10
  silo get data --topic orders --tag paid --from 15m --follow
  silo get data --id 7F00000100002A9F0000000000000000
  silo get data --waiting --topic orders
  silo get data --json | silo put copy`,
	}
	flags := command.Flags()
	flags.StringVarP(&g.choice.Topic, "topic", "t", "", "only this `TOPIC`")
	flags.IntVarP(&g.choice.QueueID, "queue", "q", 0, "only the queue with this `ID`")
	flags.StringVar(&g.from, "from", "", "start each queue at this `OFFSET|TIME`")
	flags.IntVarP(&g.count, "count", "n", 0, "stop after `N` messages in all")
	flags.StringArrayVar(&g.choice.Tags, "tag", nil, "only messages with this `TAG`; repeat it, or write 'a || b', for several")
	flags.StringVar(&g.id, "id", "", "print the one message with this offset message `ID`")
	flags.BoolVarP(&g.follow, "follow", "f", false, "then wait for new messages, until interrupted")
	flags.BoolVar(&g.waiting, "waiting", false, "print the timed and delayed messages that wait")
	g.addFlags(command)
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		if err := g.check(flags.Changed); err != nil {
			return err
		}
		return a.read(ctx, func(store *silo.Store) error { return g.run(ctx, store) })
	})
}

func (g *getFlags) check(given func(flag string) bool) error {
	for _, other := range []string{"topic", "queue", "from", "count", "tag", "follow", "waiting"} {
		if given("id") && given(other) {
			return usagef("--id names one message, and can't be combined with --%s", other)
		}
	}
	switch {
	case g.waiting && g.follow:
		return usagef("--waiting prints what waits now, and can't be combined with --follow")
	case g.waiting && isNumber(g.from):
		return usagef("--waiting messages have no offsets in their queues yet; give --from a time (for Unix milliseconds, write @%s)", g.from)
	case given("count") && g.count < 1:
		return usagef("--count must be 1 or more")
	case g.choice.QueueID < 0:
		return usagef("--queue must be 0 or more")
	case !given("queue"):
		g.choice.QueueID = browse.AnyQueue
	}
	if err := checkTopic(g.choice.Topic); err != nil {
		return err
	}
	if err := g.splitTags(); err != nil {
		return err
	}
	if g.from == "" {
		return nil
	}
	var err error
	if isNumber(g.from) {
		var offset int64
		offset, err = strconv.ParseInt(g.from, 10, 64)
		g.choice.From = new(silo.QueueOffset(offset))
	} else {
		g.choice.Since, _, err = parseTime(g.from, time.Now())
	}
	if err != nil {
		return usagef("--from %q is neither an offset nor a time: %w", g.from, err)
	}
	return nil
}

// splitTags reads each --tag as RocketMQ reads a subscription.
func (g *getFlags) splitTags() error {
	expressions := g.choice.Tags
	g.choice.Tags = nil
	for _, expression := range expressions {
		if expression == "*" {
			g.choice.Tags = nil
			return nil
		}
		for tag := range strings.SplitSeq(expression, "||") {
			if tag = strings.TrimSpace(tag); tag == "" {
				return usagef("--tag %q has an empty tag", expression)
			}
			g.choice.Tags = append(g.choice.Tags, tag)
		}
	}
	return nil
}

// checkTopic returns an error if no store could contain the topic.
func checkTopic(topic string) error {
	if topic == "" || record.StorableTopic(topic) {
		return nil
	}
	return record.ValidateTopic(topic)
}

func (g *getFlags) run(ctx context.Context, store *silo.Store) error {
	var err error
	switch {
	case g.id != "":
		err = g.lookUp(ctx, store)
	case g.waiting:
		err = g.listWaiting(ctx, store)
	default:
		err = g.browse(ctx, store)
	}
	if err != nil && !errors.Is(err, errEnough) && (!g.follow || !errors.Is(err, context.Canceled)) {
		return err
	}
	return g.outcome()
}

func (g *getFlags) lookUp(ctx context.Context, store *silo.Store) error {
	found, err := store.LookupID(ctx, strings.TrimSpace(g.id))
	if errors.Is(err, silo.ErrNotFound) || errors.Is(err, silo.ErrInvalid) {
		return fmt.Errorf("%w\nto find an id that a client made (UNIQ_KEY), run: %s --topic TOPIC --key ID", err, g.commandLine("silo query"))
	}
	if err != nil {
		return err
	}
	return g.printWhole(found)
}

func (g *getFlags) listWaiting(ctx context.Context, store *silo.Store) error {
	err := g.eachWaiting(ctx, store, silo.WaitingOptions{Topic: g.choice.Topic}, func(w silo.Waiting) error {
		if !g.choice.Selects(w.To, w.Record) {
			return nil
		} else if err := g.printWaiting(w); err != nil || g.printed != g.count {
			return err
		}
		return errEnough
	})
	if err == nil && g.printed == 0 && !g.damaged && !g.json {
		g.note("no waiting messages")
	}
	return err
}

func (g *getFlags) browse(ctx context.Context, store *silo.Store) error {
	queues, end := g.choice.Queues(store), store.Stats().LogEnd
	if len(queues) == 0 && g.choice.Topic != "" {
		missing := "topic " + g.choice.Topic
		if g.choice.QueueID != browse.AnyQueue {
			missing = "queue " + silo.Queue{Topic: g.choice.Topic, ID: g.choice.QueueID}.String()
		}
		if !g.follow {
			return fmt.Errorf("the store has no %s; to see what it has, run: %s", missing, g.commandLine("silo queues"))
		}
		g.note("the store has no %s yet; waiting for it", missing)
	}
	reader := browse.Reader{Store: store, Choice: g.choice, Record: g.printCounted, Gap: g.noteGap, Passed: g.progress(queues)}
	for _, queue := range queues {
		if err := reader.Queue(ctx, queue); err != nil {
			return err
		}
	}
	g.console.EndProgress()
	if !g.follow {
		g.explainEmptyOutput(queues)
		return nil
	}
	if err := g.flush(); err != nil {
		return err
	}
	reader.Record = func(r silo.Record) error {
		if err := g.printCounted(r); err != nil {
			return err
		}
		return g.flush()
	}
	return reader.Follow(ctx, end, func(cause error) { g.note("%v; the messages between are skipped", cause) })
}

func (g *getFlags) printCounted(r silo.Record) error {
	if err := g.print(r.Bytes()); err != nil || g.printed != g.count {
		return err
	}
	return errEnough
}

func (g *getFlags) noteGap(gap silo.QueueRange, cause error) {
	switch {
	case errors.Is(cause, browse.ErrLost):
		g.note("%s: lost to earlier damage", offsets(gap))
	case g.passDamage(offsets(gap)+": unreadable: ", cause) != nil:
		g.note("%s: expired", offsets(gap))
	}
}

func (g *getFlags) progress(queues []silo.QueueRange) func(int64) {
	var done, total int64
	if showsBar() && g.count == 0 {
		for _, queue := range queues {
			total += int64(queue.Max - queue.Min)
		}
	}
	return func(offsets int64) {
		done += offsets
		g.console.Items("reading messages", done, total)
	}
}

func (g *getFlags) explainEmptyOutput(queues []silo.QueueRange) {
	var end silo.QueueOffset
	for _, queue := range queues {
		end = max(end, queue.Max)
	}
	switch {
	case g.printed > 0 || g.cure != "":
	case g.choice.From != nil && *g.choice.From > end:
		g.note("no messages: --from %d is past the end, which is at offset %d (for Unix milliseconds, write @%[1]d)", *g.choice.From, end)
	case !g.json:
		g.note("no messages")
	}
}
