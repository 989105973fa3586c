package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/silo/silo/internal/cli/admin"
	"github.com/silo/silo/internal/server/api"
	"github.com/silo/silo/internal/server/core"
)

// This file takes a command to the brokers that it concerns, and reports those at which it fails.

// A placed value is what one broker has answered.
type placed[T any] struct {
	broker admin.Broker
	value  T
}

func brokersOf[T any](answers []placed[T]) (brokers []admin.Broker) {
	for _, answer := range answers {
		brokers = append(brokers, answer.broker)
	}
	return brokers
}

func (m *adminApp) masters(ctx context.Context) ([]admin.Broker, error) {
	masters, err := m.client.Masters(ctx)
	m.several = len(masters) > 1
	return masters, err
}

// gather asks all chosen masters, and returns the answers of those that have the topic or group
// in question. It reports each failure, and returns an error if no answer is left. topic is
// the one that the command is limited to, or "".
func gather[T any](ctx context.Context, m *adminApp, topic string, ask func(admin.Broker) (T, error)) ([]placed[T], error) {
	masters, err := m.masters(ctx)
	if err != nil {
		return nil, err
	}
	answers := admin.Each(masters, ask)
	if ctx.Err() != nil { // the command must not go on with some of the answers
		return nil, ctx.Err()
	}
	var found []placed[T]
	var noTopic, noGroup error
	for _, answer := range answers {
		switch b, err := answer.From, answer.Err; {
		case err == nil:
			found = append(found, placed[T]{b, answer.Value})
		case errors.Is(err, core.ErrNoTopic):
			noTopic = fmt.Errorf("%w\nto see the topics, run: silo admin topic list", err)
		case errors.Is(err, core.ErrNoGroup):
			noGroup = fmt.Errorf("%w\nto see the groups, run: silo admin group list", err)
			if topic != "" && m.several && m.changing {
				m.note("%s is left out, since it does not have the group", b)
			}
		case topic != "" && m.several && cantBeAsked(err) && m.client.Lacks(ctx, b, topic):
			m.note("%s is left out, since it has no route for %s: %v", b, topic, err)
		default:
			m.reportFailure(b, err, false) // gather only looks, even for a command that then makes a change
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case noGroup != nil && m.failed:
		return nil, nowhereElse("group")
	case noTopic != nil && m.failed:
		return nil, nowhereElse("topic")
	case noGroup != nil:
		return nil, noGroup
	case noTopic != nil:
		return nil, noTopic
	}
	return nil, exitStatus(exitFailed)
}

// nowhereElse stands for "it does not exist" when a master that may have it has failed.
func nowhereElse(kind string) error { return fmt.Errorf("no other master has that %s", kind) }

func cantBeAsked(err error) bool {
	return errors.Is(err, admin.ErrUnreachable) || errors.Is(err, admin.ErrRocketMQ) || errors.Is(err, admin.ErrOlderSilo)
}

// gatherCall is gather for one operation.
func gatherCall[Request, Result any](ctx context.Context, m *adminApp, topic string, op api.Op[Request, Result], request Request) ([]placed[Result], error) {
	return gather(ctx, m, topic, func(b admin.Broker) (Result, error) { return admin.Call(ctx, m.client, b, op, request) })
}

// gatherList is gather for all pages of a list.
func gatherList[Request, Item any](ctx context.Context, m *adminApp, topic string, op api.Op[Request, core.Page[Item]], request func(core.Listing) Request) ([]placed[Item], error) {
	lists, err := gather(ctx, m, topic, func(b admin.Broker) ([]Item, error) { return admin.All(ctx, m.client, b, op, request) })
	return flatten(lists), err
}

func flatten[T any](lists []placed[[]T]) (items []placed[T]) {
	for _, list := range lists {
		items = slices.Grow(items, len(list.value))
		for _, item := range list.value {
			items = append(items, placed[T]{list.broker, item})
		}
	}
	return items
}

// outcomeJSON is the outcome of a change at one broker.
type outcomeJSON struct {
	Outcome string `json:"outcome"`
	Topic   string `json:"topic,omitempty"`
	Group   string `json:"group,omitempty"`
	User    string `json:"username,omitempty"`
	Warning string `json:"warning,omitempty"`
	Error   string `json:"error,omitempty"`
}

// fail reports a failure at one broker. The command goes on, and exits with status 1.
func (m *adminApp) fail(b admin.Broker, err error) {
	m.reportFailure(b, err, m.changing && errors.Is(err, admin.ErrNoAnswer))
}

func (m *adminApp) reportFailure(b admin.Broker, err error, inDoubt bool) {
	m.failed = true
	outcome := outcomeJSON{Outcome: "failed", Error: err.Error()}
	if errors.Is(err, context.Canceled) {
		outcome.Error = "interrupted"
	}
	if inDoubt {
		outcome.Outcome = "unknown"
		outcome.Error += "; the change may have been made, so check before you repeat it"
	}
	if m.changing && m.json {
		_ = m.printAt(b, outcome) // the last flush returns the error
	}
	m.note("%s: %s", b, outcome.Error)
}

// callEach carries an operation out at the given brokers. It reports each failure, and returns the other answers.
func callEach[Request, Result any](ctx context.Context, m *adminApp, brokers []admin.Broker, op api.Op[Request, Result], request Request) (done []placed[Result]) {
	for _, answer := range admin.Each(brokers, func(b admin.Broker) (Result, error) { return admin.Call(ctx, m.client, b, op, request) }) {
		if answer.Err != nil {
			m.fail(answer.From, answer.Err)
		} else {
			done = append(done, placed[Result]{answer.From, answer.Value})
		}
	}
	return done
}

// change makes a change to a topic or group at the given brokers, and prints each outcome.
// success is that of a broker that has made the change. It returns those brokers.
func change[Request any](ctx context.Context, m *adminApp, brokers []admin.Broker, op api.Op[Request, core.Changed], request Request, success outcomeJSON) []admin.Broker {
	done := callEach(ctx, m, brokers, op, request)
	for _, answer := range done {
		success.Warning = answer.value.Warning
		switch {
		case m.json:
			_ = m.printAt(answer.broker, success) // the last flush returns the error
		case success.Topic != "":
			m.printf("%s: %s the topic %s", answer.broker.Label(), success.Outcome, success.Topic)
		default:
			m.printf("%s: %s the group %s", answer.broker.Label(), success.Outcome, success.Group)
		}
		if success.Warning != "" {
			m.note("%s: %s", answer.broker.Label(), success.Warning)
		}
	}
	return brokersOf(done)
}
