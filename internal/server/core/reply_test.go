package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

var replies = record.Queue{Topic: "DefaultCluster_REPLY_TOPIC"}

// requester is a client whose session takes replies.
type requester struct {
	members.Session
	client  *client
	got     []string
	confirm func(context.Context) error
}

func (r *requester) Push(reply *members.Reply) (func(context.Context) error, error) {
	r.got = append(r.got, string(reply.Body))
	return r.confirm, nil
}

// requester returns a client that has sent a producer's heartbeat, unless id is "".
func (c *client) requester(key, id string) *requester {
	r := &requester{client: c.as(key), confirm: func(context.Context) error { return nil }}
	r.Session, r.client.from.Session = r.client.from.Session, r
	if id != "" {
		st.Must(c.t, r.client.heartbeat(core.Heartbeat{ClientID: id, ProducerGroups: []string{"p"}}))
	}
	return r
}

func (r *requester) want(bodies ...string) {
	r.client.t.Helper()
	st.WantEqual(r.client.t, "the pushed replies", r.got, bodies)
}

func replyTo(id, body string) engine.Message {
	return message(replies, body, "MSG_TYPE", "reply", "REPLY_TO_CLIENT", id)
}

func (c *client) reply(m engine.Message) error {
	replied, err := c.Reply(c.t.Context(), c.from, &core.Reply{Send: core.Send{Message: m}})
	if err != nil {
		return err
	}
	_, warning, err := replied.Wait(c.t.Context())
	return errors.Join(warning, err)
}

func (c *client) wantUnpushed(m engine.Message, reason string) {
	c.t.Helper()
	err := c.reply(m)
	if err == nil {
		c.t.Fatalf("the reply is pushed, and should fail with %q", reason)
	}
	st.WantError(c.t, err, err, reason)
}

func TestAReplyIsStoredEvenIfItCannotBePushed(t *testing.T) {
	c := start(t, "autoCreateTopicEnable=false")
	one, other := c.requester("", "one"), c.requester("", "other")
	st.Must(t, c.reply(replyTo("one", "pushed")))
	c.wantUnpushed(replyTo("nobody", "unknown"), `no producer with the client id "nobody"`)
	c.wantUnpushed(message(replies, "nameless"), "REPLY_TO_CLIENT")
	other.confirm = func(context.Context) error { return errors.New("no thanks") }
	c.wantUnpushed(replyTo("other", "declined"), "no thanks")
	st.WantError(t, c.reply(half(replyTo("one", "half"))), core.ErrIllegalMessage, "transaction")

	one.want("pushed")
	c.pull(pullOf("g", replies, 0)).wantBodies("pushed", "unknown", "nameless", "declined")
	st.WantEqual(t, "the queues of the reply topic", c.readQueues(replies.Topic), 1)
}

func TestRepliesNeedNotBeStored(t *testing.T) {
	c := start(t, "storeReplyMessageEnable=false")
	one := c.requester("", "one")
	st.Must(t, c.reply(replyTo("one", "m")))
	one.want("m")
	c.pull(pullOf("g", replies, 0)).wantStatus(core.PullAtEnd, 0)
}

func TestTheWaitForARequesterIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.requester("", "silent").confirm = func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		began := time.Now()
		c.wantUnpushed(replyTo("silent", "m"), "within 10s")
		st.WantEqual(t, "the wait", time.Since(began), 10*time.Second)
	})
}

func TestAReplyFollowsItsRequesterToANewConnection(t *testing.T) {
	c := start(t)
	old, fresh := c.requester("", "one"), c.requester("", "one")
	st.Must(t, c.reply(replyTo("one", "before")))
	c.Disconnect(old)
	fresh.client.Leave(fresh.client.from, members.Group{Name: "another"})
	st.Must(t, c.reply(replyTo("one", "after")))
	old.want()
	fresh.want("before", "after")
	fresh.client.Leave(fresh.client.from, members.Group{Name: "p"})
	c.wantUnpushed(replyTo("one", "late"), "no producer")
}

func TestARequestBeforeTheFirstHeartbeatGetsItsReply(t *testing.T) {
	c := start(t)
	request := func(id string) engine.Message { return message(orders, "m", "REPLY_TO_CLIENT", id) }
	early, known := c.requester("", ""), c.requester("", "known")
	early.client.send(request("early"))
	// Those who pass on a request do not get its reply.
	known.client.send(request("early"))
	c.requester("", "").client.send(request("known"))
	c.requester("", "").client.send(message(retries, "m", "REPLY_TO_CLIENT", "early"))
	c.send(request("early"))

	st.Must(t, c.reply(replyTo("early", "a")))
	st.Must(t, c.reply(replyTo("known", "b")))
	early.want("a")
	known.want("b")
}

func TestAReplyNeedsTheRightToTheReplyTopic(t *testing.T) {
	const accounts = `
  - {accessKey: sender, secretKey: fifth, topicPerms: [orders=PUB]}
  - {accessKey: responder, secretKey: sixth, topicPerms: [DefaultCluster_REPLY_TOPIC=PUB]}`
	c := startWith(t, coretest.Setup{Accounts: coretest.Accounts + accounts})
	one := c.requester("sender", "one")
	astray := replyTo("one", "astray")
	astray.Queue = orders
	st.WantError(t, c.as("sender").reply(replyTo("one", "denied")), core.ErrDenied, replies.Topic)
	st.WantError(t, c.as("sender").reply(astray), core.ErrDenied, replies.Topic)
	st.WantError(t, c.as("responder").reply(astray), core.ErrDenied, orders.Topic)
	st.Must(t, c.as("responder").reply(replyTo("one", "allowed")))

	namesake := c.requester("user", "one")
	c.as("responder").wantUnpushed(replyTo("one", "secret"), "several accounts")
	one.want("allowed")
	namesake.want()
}
