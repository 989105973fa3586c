package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/core"
)

// This file is what resending dead letters and recalling timers share. The messages are
// listed first, so that the action concerns exactly those that the user has agreed to.

// maxTargets bounds the memory for that list.
const maxTargets = 1_000_000

// A target is a message to act on.
type target struct {
	id        string
	logOffset int64
}

// itemJSON is the outcome for one message.
type itemJSON struct {
	// Outcome is the action's own word, or failed, or unknown.
	Outcome   string `json:"outcome"`
	ID        string `json:"offsetMsgId"`
	LogOffset *int64 `json:"commitLogOffset,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Problem   string `json:"problem,omitempty"`
}

var itemListing = listing[itemJSON]{
	columns: []display.Column{left("ID"), left("OUTCOME"), left("TOPIC"), left("PROBLEM")},
	cells:   func(i itemJSON) []string { return []string{i.ID, i.Outcome, orDash(i.Topic), i.Problem} },
}

// An action is done to some of the items of a scan.
type action[T any] struct {
	scan[T]
	// ids are the items that the user has named. Without any, all is needed, or a condition.
	ids []string
	all bool
	// unfit, if set, tells the items that a condition does not choose, because the action would fail.
	unfit func(T) bool
	// noun names an item, effect is a format for the question, and done is the outcome of a success.
	noun, effect, done string
	apply              func(ctx context.Context, b admin.Broker, logOffsets []int64) (core.MessageOutcomes, error)
}

func (a action[T]) run(ctx context.Context, m *adminApp) error {
	narrowed := slices.ContainsFunc([]string{"topic", "key", "tag", "sql", "since", "until", "count"}, a.flags.Changed)
	switch {
	case len(a.ids) > 0 && (a.all || a.flags.Changed("count")):
		return usagef("the IDs name each %s, and can't be combined with --all or --count", a.noun)
	case len(a.ids) == 0 && !a.all && !narrowed:
		return usagef("name each %s by its ID, choose some with a flag such as --key, or give --all", a.noun)
	}
	brokers, targets, err := a.list(ctx, m)
	if err != nil {
		return err
	}
	var total int
	for _, some := range targets {
		total += len(some)
	}
	if total == 0 {
		m.note("nothing was changed, since no %s matches", a.noun)
		return nil
	} else if err := m.confirm(ctx, a.effect, display.Count(total, a.noun), labels(brokers)); err != nil {
		return err
	}
	var done int
	for _, b := range brokers {
		n, err := a.applyAt(ctx, m, b, targets[b])
		if err != nil {
			return err
		}
		done += n
	}
	m.failed = m.failed || done < total
	m.note("%s %d of %s", a.done, done, display.Count(total, a.noun))
	return nil
}

// list finds the targets, and reports each ID that has none.
func (a action[T]) list(ctx context.Context, m *adminApp) (brokers []admin.Broker, targets map[admin.Broker][]target, err error) {
	seen := map[string]bool{} // by the IDs that were named, in upper case
	for _, id := range a.ids {
		seen[normalID(id)] = false
	}
	if len(a.ids) == 1 {
		a.ID = a.ids[0] // the broker need not list the others then
	}
	targets = map[admin.Broker][]target{}
	var total, unfit int
	if _, err = a.scan.run(ctx, m, func(b admin.Broker, item T) error {
		message, named := a.message(item), false
		for _, id := range []string{normalID(message.OffsetID), normalID(message.UniqueKey())} {
			if _, found := seen[id]; found {
				seen[id], named = true, true
			}
		}
		switch {
		case len(a.ids) > 0 && !named:
		case len(a.ids) == 0 && a.unfit != nil && a.unfit(item):
			unfit++
		case total == maxTargets:
			return fmt.Errorf("nothing was changed, since over %s match; add --count %d, and repeat the command", display.Count(total, a.noun), maxTargets)
		default:
			if targets[b] == nil {
				brokers = append(brokers, b)
			}
			targets[b] = append(targets[b], target{message.OffsetID, message.LogOffset})
			total++
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	if unfit > 0 {
		m.note("left out: %s that can't be %s", display.Count(unfit, "message"), a.done)
	}
	for _, id := range a.ids {
		if !seen[normalID(id)] {
			m.failed = true
			missing := itemJSON{Outcome: "failed", ID: id, Problem: "no " + a.noun + " that is listed has this ID"}
			err = cmp.Or(err, itemListing.printRow(m, admin.Broker{}, missing))
		}
	}
	return brokers, targets, err
}

func normalID(id string) string { return strings.ToUpper(strings.TrimSpace(id)) }

// applyAt acts on one broker's targets, prints the outcome of each, and returns how many are done.
func (a action[T]) applyAt(ctx context.Context, m *adminApp, b admin.Broker, targets []target) (done int, _ error) {
	var stopped error
	for batch := range slices.Chunk(targets, core.MaxPageItems) {
		logOffsets := make([]int64, len(batch))
		for i, t := range batch {
			logOffsets[i] = t.logOffset
		}
		if stopped == nil && ctx.Err() != nil {
			stopped = errors.New("not tried, because of the interrupt")
		}
		result, err := core.MessageOutcomes{}, stopped
		if stopped == nil {
			// An interrupt waits for the answer, so that the user learns what was done.
			result, err = a.apply(context.WithoutCancel(ctx), b, logOffsets)
		}
		if err == nil && len(result.Outcomes) != len(batch) {
			err = fmt.Errorf("%w for each message", admin.ErrNoAnswer)
		}
		for i, t := range batch {
			item := itemJSON{Outcome: "failed", ID: t.id, LogOffset: &t.logOffset}
			switch {
			case errors.Is(err, admin.ErrNoAnswer):
				item.Outcome, item.Problem = "unknown", err.Error()
			case err != nil:
				item.Problem = err.Error()
			default:
				item.Topic, item.Problem = result.Outcomes[i].Topic, result.Outcomes[i].Problem
				if result.Outcomes[i].Done {
					item.Outcome = a.done
					done++
				}
			}
			if err := itemListing.printRow(m, b, item); err != nil {
				return done, err
			}
		}
		if err != nil && stopped == nil {
			stopped = errors.New("not tried, because an earlier request has failed")
		}
	}
	return done, nil
}
