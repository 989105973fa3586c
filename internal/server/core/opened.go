package core

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/transaction"
)

// TransactionsRequest asks for the open transactions, oldest first.
type TransactionsRequest struct {
	Topic         string `json:"topic,omitempty"`
	ProducerGroup string `json:"producerGroup,omitempty"`
	Selection
	Paging
}

// OpenTransaction is a transaction that has been neither committed nor rolled back.
type OpenTransaction struct {
	// Message is its half message, as that is stored. Topic is where a commit delivers it.
	Message       Message `json:"message"`
	Topic         string  `json:"topic"`
	ProducerGroup string  `json:"producerGroup"`
	// Producers counts the group's clients that are online, and so can get a check-back.
	Producers  int   `json:"producers"`
	PreparedAt int64 `json:"preparedAt"`
	AgeMillis  int64 `json:"ageMillis"`
	CheckBacks int   `json:"checkBacks"`
}

// Transactions is one step of a list of open transactions.
type Transactions struct {
	Transactions []OpenTransaction `json:"transactions"`
	Step
	// Total counts those of the request's topic, or of all topics that the caller may read.
	Total int `json:"total"`
	// MaxCheckBacks is after how many check-backs a transaction is discarded.
	MaxCheckBacks int `json:"maxCheckBacks"`
}

// ListTransactions does one step of listing the open transactions.
func (c *Core) ListTransactions(ctx context.Context, from Caller, request TransactionsRequest) (list Transactions, err error) {
	topic, group := strings.TrimSpace(request.Topic), strings.TrimSpace(request.ProducerGroup)
	if err := c.checkReadable(from, topic, request.Selection); err != nil {
		return list, err
	}
	s, err := c.newScanner(from, request.Selection, request.Paging, "transactions", topic, group)
	if err != nil {
		return list, err
	}
	defer s.close()
	var next int64
	if err := s.resume(&next); err != nil {
		return list, err
	} else if err := s.admit(c.transactions.Open() << 4); err != nil {
		return list, err
	}
	open, err := c.openTransactions(from, s.needs(), topic)
	if err != nil {
		return list, err
	}
	list = Transactions{Transactions: []OpenTransaction{}, Total: len(open), MaxCheckBacks: c.Live().MaxChecks}
	open = slices.DeleteFunc(open, func(o transaction.Opened) bool { return o.Key < next })
	for ; len(open) > 0 && !s.full(ctx); open = open[1:] {
		s.step.Scanned++
		o := open[0]
		r, err := s.readAt(o.LogOffset)
		if err != nil {
			return list, err
		} else if r == nil || !s.selects(r, o.PreparedAt) {
			continue
		}
		t := OpenTransaction{Topic: o.Topic, ProducerGroup: string(r.Properties().Get(transaction.PropertyGroup)), PreparedAt: o.PreparedAt, CheckBacks: o.Checks}
		if group != "" && t.ProducerGroup != group {
			continue
		}
		t.Producers, t.AgeMillis = len(c.members.Clients(members.Group{Name: t.ProducerGroup})), max(time.Now().UnixMilli()-o.PreparedAt, 0)
		if t.Message, err = s.show(r); err != nil {
			return list, err
		}
		list.Transactions = append(list.Transactions, t)
	}
	if len(open) > 0 {
		s.pause(open[0].Key)
	}
	list.Step, list.Remaining = s.step, new(int64(len(open)))
	return list, context.Cause(ctx)
}

// openTransactions returns those of a topic, or of all, that the caller may see and whose half
// messages can be read.
func (c *Core) openTransactions(from Caller, need acl.Action, topic string) ([]transaction.Opened, error) {
	open, err := c.transactions.List()
	if err != nil {
		return nil, fault.New(ErrNotMaster, "the broker is a replica, and only the master knows which transactions are open; ask the master")
	}
	end, state, allowed := c.store.LogEnd(), c.store.State(), map[string]bool{}
	return slices.DeleteFunc(open, func(o transaction.Opened) bool {
		if _, asked := allowed[o.Topic]; !asked {
			allowed[o.Topic] = (topic == "" || o.Topic == topic) && from.mayOnTopic(o.Topic, need) == nil
		}
		return !allowed[o.Topic] || o.LogOffset >= end || o.LogOffset < state.DeletedBefore(o.Topic)
	}), nil
}
