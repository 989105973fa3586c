package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/inflate"
)

// This file is what the commands that list messages share.

// A selector is the flags that choose messages.
type selector struct {
	core.Selection
	flags        *pflag.FlagSet
	since, until string
	count        int
	decompress   bool
	// due is set if the times are due times, so that a duration counts forward.
	due bool
}

func newSelector(flags *pflag.FlagSet) *selector {
	s := &selector{flags: flags}
	flags.StringVarP(&s.Key, "key", "k", "", "only messages with this `KEY`")
	flags.StringVar(&s.Tag, "tag", "", "only messages with this `TAG`; write 'a || b' for several")
	flags.StringVar(&s.SQL, "sql", "", "only messages whose properties meet this SQL92 `CONDITION`")
	flags.IntVar(&s.count, "count", 0, "stop after `N` messages in all")
	return s
}

// withTimes adds the flags for a range of time. what says which time of a message counts.
func (s *selector) withTimes(what string) *selector {
	s.due = what == "due"
	s.flags.StringVar(&s.since, "since", "", "only messages "+what+" at or after this `TIME`")
	s.flags.StringVar(&s.until, "until", "", "only messages "+what+" at or before this `TIME`")
	return s
}

// withBodies adds the flag of a command that prints messages.
func (s *selector) withBodies() *selector {
	s.flags.BoolVar(&s.decompress, "decompress", false, "expand compressed bodies in JSON too")
	return s
}

// check completes the Selection.
func (s *selector) check() error {
	if s.flags.Changed("count") && s.count < 1 {
		return usagef("--count must be 1 or more")
	}
	parse, now := parseTime, time.Now()
	if s.due {
		parse = parseDue
	}
	if s.since != "" {
		first, _, err := parse(s.since, now)
		if err != nil {
			return usagef("--since %q: %w", s.since, err)
		}
		s.Since = max(first.UnixMilli(), 1) // 0 would mean none
	}
	if s.until != "" {
		_, last, err := parse(s.until, now)
		if err != nil {
			return usagef("--until %q: %w", s.until, err)
		}
		s.Until = max(last.UnixMilli(), 1)
		if s.Until < s.Since {
			return usagef("--since %s is later than --until %s", s.since, s.until)
		}
	}
	return nil
}

// paging returns the request for a first step. A command that prints messages gets whole bodies.
func (s *selector) paging(forPeople bool) core.Paging {
	whole := s.flags.Lookup("decompress") != nil
	return core.Paging{Limit: min(cmp.Or(s.count, core.MaxPageItems), core.MaxPageItems), Whole: whole, Decompress: whole && (s.decompress || forPeople)}
}

// A scan reads a list of messages from every master, one step at a time, and merges them.
type scan[T any] struct {
	*selector
	topic string // as for gather
	step  func(context.Context, admin.Broker, core.Paging) ([]T, core.Step, error)
	// message returns an item's message.
	message func(T) core.Message
	// order gives the key by which each broker's items ascend.
	order func(T) int64
}

// A stream is one broker's part of a scan.
type stream[T any] struct {
	items              []T
	cursor             string
	problems           []string
	scanned, remaining int64
}

func (s scan[T]) advance(ctx context.Context, m *adminApp, b admin.Broker, at *stream[T]) (*stream[T], error) {
	paging := s.paging(!m.json)
	paging.Cursor = at.cursor
	items, step, err := s.step(ctx, b, paging)
	// Base64 makes a body larger than the frame that it came in. Ask for fewer, and at last for a preview.
	for admin.TooLarge(err) && paging.Whole {
		paging.Whole, paging.Limit = paging.Limit > 1, max(paging.Limit/4, 1)
		if items, step, err = s.step(ctx, b, paging); !paging.Whole && len(items) > 0 {
			step.Problems = append(step.Problems, fmt.Sprintf("a body is too large for a response, so only its start is printed; for all of it, run on the broker's machine: silo get DIR --id %s", s.message(items[0]).OffsetID))
		}
	}
	*at = stream[T]{items: items, cursor: step.Cursor, problems: step.Problems, scanned: at.scanned + step.Scanned}
	if step.Remaining != nil && step.Cursor != "" {
		at.remaining = *step.Remaining
	}
	return at, err
}

// begin takes the first step at each master that the scan concerns.
func (s scan[T]) begin(ctx context.Context, m *adminApp) ([]placed[*stream[T]], error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	return gather(ctx, m, s.topic, func(b admin.Broker) (*stream[T], error) { return s.advance(ctx, m, b, new(stream[T])) })
}

// run visits the items in order, and returns how many there were. A broker that fails is
// reported, and the others go on.
func (s scan[T]) run(ctx context.Context, m *adminApp, visit func(admin.Broker, T) error) (visited int, err error) {
	defer m.console.EndProgress()
	streams, err := s.begin(ctx, m)
	sharesTerminal := !showsBar()
	for err == nil && (s.count == 0 || visited < s.count) {
		var first placed[*stream[T]]
		var empty []placed[*stream[T]]
		for _, at := range streams {
			at.value.reportProblems(m, at.broker)
			switch items := at.value.items; {
			case len(items) == 0 && at.value.cursor != "":
				empty = append(empty, at)
			case len(items) > 0 && (first.value == nil || s.order(items[0]) < s.order(first.value.items[0])):
				first = at
			}
		}
		switch {
		case len(empty) > 0: // its next item may be the first
			err = s.refill(ctx, m, streams, empty)
		case first.value == nil:
			return visited, nil
		default:
			if sharesTerminal {
				m.console.EndProgress()
			}
			visited++
			err = visit(first.broker, first.value.items[0])
			first.value.items = first.value.items[1:]
		}
	}
	return visited, err
}

// refill shows what has been found so far, and takes a further step in the empty streams.
func (s scan[T]) refill(ctx context.Context, m *adminApp, all, empty []placed[*stream[T]]) error {
	if err := m.flush(); err != nil {
		return err
	}
	var scanned, remaining int64
	for _, at := range all {
		scanned, remaining = scanned+at.value.scanned, remaining+at.value.remaining
	}
	m.console.Items("searching", scanned, scanned+remaining)
	for _, answer := range admin.Each(empty, func(at placed[*stream[T]]) (*stream[T], error) { return s.advance(ctx, m, at.broker, at.value) }) {
		if answer.Err != nil && ctx.Err() == nil {
			m.fail(answer.From.broker, answer.Err)
		}
	}
	return ctx.Err()
}

// reportProblems names the messages that the last step could not read. The output is incomplete then.
func (s *stream[T]) reportProblems(m *adminApp, b admin.Broker) {
	for _, problem := range s.problems {
		m.failed = true
		m.note("%s: %s", b, problem)
	}
	s.problems = nil
}

// print runs the scan and prints its items.
func (s scan[T]) print(ctx context.Context, m *adminApp, as listing[T]) error {
	printed, err := s.run(ctx, m, func(b admin.Broker, item T) error { return s.printRow(m, as, b, item) })
	if err == nil && printed == 0 && !m.json && !m.failed {
		m.note("%s", as.none)
	}
	return err
}

// printRow prints an item's row of a listing, followed by its message's tag, keys and body.
func (s scan[T]) printRow(m *adminApp, l listing[T], b admin.Broker, item T) error {
	if bare, isMessage := any(item).(core.Message); m.json && isMessage {
		return m.printJoined(bare) // without the broker's fields, which silo put would refuse
	} else if m.json {
		return m.printAt(b, item)
	}
	if m.table == nil {
		m.startTable(m.brokerColumn(slices.Concat(l.columns, []display.Column{left("TAG"), left("KEYS"), left("BODY")}))...)
	}
	message := s.message(item)
	cells := append(l.cells(item), orDash(message.Tag()), orDash(strings.Join(message.Keys(), " ")))
	return m.rowWithBody(m.brokerCell(b, cells), inflate.Stored(append([]byte(message.Text()), message.Binary...)))
}
