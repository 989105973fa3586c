package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	orders = record.Queue{Topic: "orders"}
	// These are of the group g.
	retries     = record.Queue{Topic: "%RETRY%g"}
	deadLetters = record.Queue{Topic: "%DLQ%g"}
)

// client calls a broker as one caller. The methods that return no error fail the test on one.
type client struct {
	*coretest.Broker
	t      *testing.T
	from   core.Caller
	events chan members.Event
}

// start starts a broker with these further lines of broker.conf.
func start(t *testing.T, conf ...string) *client {
	t.Helper()
	return startWith(t, coretest.Setup{Conf: conf})
}

// startWith returns a client that may do anything.
func startWith(t *testing.T, setup coretest.Setup) *client {
	t.Helper()
	return (&client{Broker: coretest.Start(t, setup), t: t}).as("")
}

// as returns another client of the broker, with the account of an access key.
func (c *client) as(key string) *client {
	from := c.Caller(key)
	return &client{c.Broker, c.t, from, from.Session.(*coretest.Session).Events}
}

// restart stops the broker, and starts it again with these further lines of broker.conf.
func (c *client) restart(conf ...string) *client {
	c.t.Helper()
	st.Must(c.t, c.Stop())
	setup := c.Setup
	setup.Conf = slices.Concat(setup.Conf, conf)
	return startWith(c.t, setup)
}

// message takes the names and values of its properties in turn.
func message(q record.Queue, body string, properties ...string) engine.Message {
	m := engine.Message{Queue: q, Body: []byte(body)}
	for pair := range slices.Chunk(properties, 2) {
		m.Properties.Set(pair[0], pair[1])
	}
	return m
}

func tagged(body, tag string) engine.Message {
	m := message(orders, body)
	m.Tag = tag
	return m
}

func keyed(m engine.Message, keys ...string) engine.Message {
	m.Keys = keys
	return m
}

func delayed(m engine.Message) engine.Message {
	m.DelayLevel = 1
	return m
}

// half makes a message begin a transaction of the producer group p.
func half(m engine.Message) engine.Message {
	m.Properties.Set(transaction.PropertyPrepared, "true")
	m.Properties.Set(transaction.PropertyGroup, "p")
	m.SysFlag = record.TransactionPrepared
	return m
}

func batchOf(q record.Queue, messages ...engine.Message) core.Send {
	return core.Send{Message: message(q, ""), Batch: messages}
}

// creating lets a send create its topic.
func creating(s core.Send) core.Send {
	s.Template, s.TemplateQueues = record.TemplateTopic, core.DefaultQueues
	return s
}

// trySend returns the receipt of the first message, once it is acknowledged.
func (c *client) trySend(s core.Send) (engine.Receipt, error) {
	sent, err := c.Send(c.t.Context(), c.from, &s)
	if err != nil {
		return engine.Receipt{}, err
	}
	receipts, warning, err := sent.Wait()
	if err != nil {
		return engine.Receipt{}, err
	}
	return receipts[0], warning
}

func (c *client) sendError(m engine.Message) error {
	return st.ErrorOf(c.trySend(core.Send{Message: m}))
}

func (c *client) send(m engine.Message) engine.Receipt {
	c.t.Helper()
	receipt, err := c.trySend(core.Send{Message: m})
	st.Must(c.t, err)
	return receipt
}

func acknowledged(pending core.Pending, err error) error {
	if err != nil {
		return err
	}
	return pending.Wait()
}

// The delay levels of a retry.
const soon, never = 1, -1

func (c *client) retry(group string, logOffset int64, level int) error {
	return acknowledged(c.Retry(c.t.Context(), c.from, core.Retry{Group: group, LogOffset: logOffset, DelayLevel: level}))
}

// end ends the transaction of a half message.
func (c *client) end(half engine.Receipt, commit bool) error {
	end := core.TransactionEnd{Group: "p", QueueOffset: half.QueueOffset, LogOffset: half.LogOffset, Commit: commit}
	return acknowledged(c.EndTransaction(c.t.Context(), c.from, end))
}

// pullOf returns a pull of all tags, which does not wait.
func pullOf(group string, q record.Queue, from int64) core.Pull {
	return core.Pull{GroupQueue: core.GroupQueue{Group: group, Queue: q}, From: from, MaxCount: 1024, HasFilter: true}
}

func filtered(p core.Pull, expression string) core.Pull {
	p.Filter.Expression = expression
	return p
}

// subscribed makes a pull take its filter from the group's heartbeats.
func subscribed(p core.Pull) core.Pull {
	p.HasFilter = false
	return p
}

func committing(p core.Pull, next int64) core.Pull {
	p.Commits, p.Commit = true, next
	return p
}

// parking lets a pull wait.
func parking(p core.Pull) core.Pull {
	p.MayPark, p.ParkMillis = true, st.Patience.Milliseconds()
	return p
}

// pulled is the outcome of a pull.
type pulled struct {
	core.Pulled
	t       *testing.T
	records []record.Record
	err     error
}

// pull may be called on any goroutine.
func (c *client) pull(p core.Pull) pulled {
	result := pulled{t: c.t}
	puller, err := c.Pull(c.t.Context(), c.from, p)
	if err == nil {
		result.Pulled, err = puller.Read(c.t.Context(), func(records []record.Record) {
			for _, r := range records {
				result.records = append(result.records, slices.Clone(r))
			}
		})
	}
	result.err = err
	return result
}

func (p pulled) wantStatus(status core.PullStatus, next int64) pulled {
	p.t.Helper()
	if p.err != nil || p.Status != status || p.Next != next {
		p.t.Fatalf("got status %d, next offset %d and error %v, want status %d and next offset %d", p.Status, p.Next, p.err, status, next)
	}
	return p
}

func (p pulled) wantBodies(want ...string) pulled {
	p.t.Helper()
	st.Must(p.t, p.err)
	var got []string
	for _, r := range p.records {
		got = append(got, string(r.Body()))
	}
	st.WantEqual(p.t, "the pulled messages", got, want)
	return p
}

// await returns the message at a queue offset, and waits for it if need be.
func (c *client) await(group string, q record.Queue, offset int64) record.Record {
	c.t.Helper()
	return c.pull(parking(pullOf(group, q, offset))).wantStatus(core.PullFound, offset+1).records[0]
}

// heartbeatOf subscribes to the tag red, with version 5.
func heartbeatOf(id, group, topic string) core.Heartbeat {
	subscriptions := []members.Subscription{{Topic: topic, Expression: "red", Version: 5}}
	return core.Heartbeat{ClientID: id, Consumers: []members.Consumer{{Group: group, Subscriptions: subscriptions}}}
}

func (c *client) heartbeat(beat core.Heartbeat) error {
	return c.Heartbeat(c.t.Context(), c.from, beat)
}

// join makes the client a consumer of orders in the group g.
func (c *client) join(id string) {
	c.t.Helper()
	st.Must(c.t, c.heartbeat(heartbeatOf(id, "g", orders.Topic)))
}

// nextEvent waits for the broker's next event.
func (c *client) nextEvent() members.Event {
	c.t.Helper()
	select {
	case event := <-c.events:
		return event
	case <-time.After(st.Patience):
		c.t.Fatal("no event has come")
		return nil
	}
}

// lock reports whether the holder gets the lock of the first queue of orders.
func (c *client) lock(group, id string) bool {
	c.t.Helper()
	granted, err := c.Lock(c.from, core.LockHolder{Group: group, ClientID: id}, []record.Queue{orders})
	st.Must(c.t, err)
	return granted[0]
}

// wantOffset checks the offset of the group g in the first queue of orders.
func (c *client) wantOffset(want int64) {
	c.t.Helper()
	got, err := c.Offset(c.t.Context(), c.from, core.GroupQueue{Group: "g", Queue: orders}, true)
	st.Must(c.t, err)
	st.WantEqual(c.t, "the consumer offset", got, want)
}

func (c *client) tryCommit(group string, q record.Queue, next int64) error {
	return c.Commit(c.t.Context(), c.from, core.Commit{GroupQueue: core.GroupQueue{Group: group, Queue: q}, Next: next})
}

// commit sets a group's offset in the first queue of orders.
func (c *client) commit(group string, next int64) {
	c.t.Helper()
	st.Must(c.t, c.tryCommit(group, orders, next))
}

// resetTo moves a group's offset in the first queue of orders.
func (c *client) resetTo(group string, offset int64) {
	c.t.Helper()
	_, err := c.ResetOffsets(c.t.Context(), c.from, core.Reset{Group: group, Topic: orders.Topic, Offset: offset})
	st.Must(c.t, err)
}

func (c *client) updateTopic(name string, queues int) error {
	return c.UpdateTopic(c.from, catalog.NewTopic(name, queues), "")
}

func (c *client) createGroup(name string) error {
	return c.UpdateGroup(c.from, catalog.NewGroup(name), new(jsonfile.Object))
}

// readQueues returns how many queues a topic has, or 0 if there is no such topic.
func (c *client) readQueues(topic string) int {
	return c.Advertised([]string{topic}).Topics[topic].ReadQueues
}

func (c *client) groupCount() int {
	c.t.Helper()
	table, err := c.Groups(c.from)
	st.Must(c.t, err)
	return strings.Count(string(table), `"groupName"`)
}

func (c *client) wantLogged(text string) {
	c.t.Helper()
	if len(c.Logs.Containing(text)) == 0 {
		c.t.Errorf("the log lacks %q:\n%s", text, strings.Join(c.Logs.Containing(""), "\n"))
	}
}
