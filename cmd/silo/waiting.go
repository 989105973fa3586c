package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/record"
)

// eachWaiting calls visit with the waiting messages that can be read, and reports the others.
func (p *messagePrinter) eachWaiting(ctx context.Context, store *silo.Store, which silo.WaitingOptions, visit func(silo.Waiting) error) error {
	if record.HoldsOthers(which.Topic) {
		return fmt.Errorf("with --waiting, --topic is the topic that messages are bound for, which is never %s; leave it out to see all", which.Topic)
	}
	for w, err := range store.Waiting(ctx, &which) {
		if err == nil {
			err = visit(w)
		}
		if err = p.passDamage("a waiting message is unreadable: ", err); err != nil {
			return err
		}
	}
	return nil
}

// printWaiting prints a message under its destination.
func (p *messagePrinter) printWaiting(w silo.Waiting) error {
	p.printed++
	body, sysFlag := p.body(w.Bytes())
	if p.json {
		p.lines.Out = p.out
		return p.lines.PrintWaiting(w, body, sysFlag)
	}
	if p.table == nil {
		p.startTable(left("TOPIC"), right("QUEUE"), left("DUE"), left("KIND"), left("STORED"), left("TAG"), left("KEYS"), left("BODY"))
	}
	kind := "timer"
	if w.Queue.Topic == record.ScheduleTopic {
		kind = "level " + number(w.Queue.ID+1)
	}
	return p.rowWithBody([]string{
		w.To.Topic, number(w.To.ID), display.Time(w.DeliverAt), kind, display.Time(w.StoreTime()),
		cmp.Or(w.Tag(), "-"), cmp.Or(strings.Join(w.Keys(), " "), "-"),
	}, body)
}
