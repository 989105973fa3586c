package console

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/periodic"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/members"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// hostile opens a dialog, or asks another origin for a picture, if a page takes it for anything
// but text. It has no spaces, so that it can be a key.
const hostile = `"'></textarea></script><img/src=//localhost/x/onerror=alert(1)>{{.}}&amp;`

// A shop says where [rig.fillShop] has put the messages that are not like the others.
type shop struct {
	order                              silo.Receipt // the first of orders, with the key order-1000
	hostile, binary, compressed, large silo.Receipt // in uploads
}

// largeBytes is the size of the body of shop.large.
const largeBytes = 1 << 20

// fillShop gives the broker the data of a small shop:
//
//	orders    4 queues, 240 messages; 3 timers and 2 open transactions
//	payments  2 queues, 60 messages
//	emails    1 queue, 20 messages; 1 message with a delay level
//	uploads   1 queue, the odd messages of [shop]; 1 timer and 1 open transaction with hostile text
//	returns   1 queue, empty
//
//	shipping   pulls orders and has caught up; 1 member
//	billing    pulls orders and is 80 behind; 2 members, one with a hostile client id; 3 dead letters, one with hostile text
//	analytics  pulls payments and is 50 behind; 2 members whose subscriptions disagree
//	archive    is 240 behind on orders, and has no members
//	mailer     leases emails: 2 are dead letters, 8 are acknowledged, 3 are leased
func (r *rig) fillShop() (s shop) {
	r.t.Helper()
	c := r.dial()
	// The broker would list the topic of the library's dead letters only seconds later.
	for topic, queues := range map[string]int{"orders": 4, "payments": 2, "emails": 1, "uploads": 1, "returns": 1, "%DLQ%mailer": 1} {
		c.Ask(wiretest.Request(wire.UpdateTopic, "", "topic", topic, "readQueueNums", queues, "writeQueueNums", queues, "perm", 6)).WantSuccess()
	}
	orders := r.putOrders(240)
	s.order = orders[0]
	for i := range 60 {
		r.put(silo.Message{Queue: silo.Queue{Topic: "payments", ID: i % 2}, Tag: []string{"card", "card", "invoice"}[i%3], Keys: []string{fmt.Sprint("order-", 1000+i)},
			Body: fmt.Appendf(nil, `{"order":%d,"amount":%d.90,"currency":"EUR"}`, 1000+i, 12+i*7%80)})
	}
	for i := range 20 {
		r.put(silo.Message{Queue: silo.Queue{Topic: "emails"}, Tag: "receipt", Properties: map[string]string{"UNIQ_KEY": uniqueKey(0xe000 + i)},
			Body: fmt.Appendf(nil, "Thank you for your order %d.", 1000+i)})
	}
	r.putUploads(&s)

	r.join("shipping", "10.0.4.21@shipping-7d9f", "orders", "*")
	r.commit("shipping", "orders", 60, 60, 60, 60)
	r.join("billing", "10.0.4.17@billing-5c2a", "orders", "*")
	r.join("billing", hostile, "orders", "*")
	r.commit("billing", "orders", 58, 55, 2, 45)
	r.join("analytics", "10.0.7.3@analytics-1", "payments", "card")
	r.join("analytics", "10.0.7.4@analytics-2", "payments", "card || invoice")
	r.commit("analytics", "payments", 5, 5)
	r.commit("archive", "orders", 0, 0, 0, 0)
	r.giveUp("billing", orders[5], orders[17], s.hostile)
	r.leaseEmails()

	for i, wait := range []time.Duration{30 * time.Minute, 5 * time.Hour, 72 * time.Hour} {
		r.put(silo.Message{Queue: silo.Queue{Topic: "orders", ID: i}, Tag: "expire", Keys: []string{fmt.Sprint("order-", 1237+i)}, DeliverAt: time.Now().Add(wait),
			Body: fmt.Appendf(nil, `{"order":%d,"action":"cancel if unpaid"}`, 1237+i)})
	}
	r.put(silo.Message{Queue: silo.Queue{Topic: "uploads"}, Tag: hostile, Keys: []string{hostile}, Body: []byte(hostile), DeliverAt: time.Now().Add(24 * time.Hour)})
	r.put(silo.Message{Queue: silo.Queue{Topic: "emails"}, Tag: "reminder", Body: []byte("Your basket is waiting."), DelayLevel: 18})
	for i := range 2 {
		c.MustSend(silo.Queue{Topic: "orders"}, fmt.Sprintf(`{"order":%d,"status":"created"}`, 1240+i),
			"TRAN_MSG", "true", "PGROUP", "checkout", "UNIQ_KEY", uniqueKey(240+i), "TAGS", "created", "KEYS", fmt.Sprint("order-", 1240+i))
	}
	c.MustSend(silo.Queue{Topic: "uploads"}, hostile, "TRAN_MSG", "true", "PGROUP", "uploader", "UNIQ_KEY", hostile, "TAGS", hostile, "KEYS", hostile)
	return s
}

func (r *rig) put(m silo.Message) silo.Receipt {
	r.t.Helper()
	return st.MustPut(r.t, r.store, m)
}

// uniqueKey returns the id that a producer gave the nth order.
func uniqueKey(n int) string { return fmt.Sprintf("0A00040B00012A139A5530946E09%04X", n) }

// putOrders puts the orders from 1000 on to four queues in turn. Every third has the tag paid, and every fourth the region eu.
func (r *rig) putOrders(n int) (receipts []silo.Receipt) {
	r.t.Helper()
	for i := range n {
		status, amount := []string{"paid", "created", "shipped"}[i%3], 12+i*7%80
		receipts = append(receipts, r.put(silo.Message{
			Queue: silo.Queue{Topic: "orders", ID: i % 4}, Tag: status, Keys: []string{fmt.Sprint("order-", 1000+i)},
			Properties: map[string]string{"UNIQ_KEY": uniqueKey(i), "region": []string{"eu", "us", "apac", "us"}[i%4], "amount": fmt.Sprint(amount)},
			Body: fmt.Appendf(nil, `{"order":%d,"status":%q,"customer":{"id":9007199254740993,"city":%q},"total":%d.90,"items":[{"sku":"TEA-%03d","count":%d}]}`,
				1000+i, status, []string{"Lagos", "Hangzhou", "København", "Málaga", "Sofia"}[i%5], amount, i*13%200, 1+i%3),
		}))
	}
	return receipts
}

func (r *rig) putUploads(s *shop) {
	r.t.Helper()
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	_, _ = packer.Write([]byte(`{"report":"` + strings.Repeat("all is well ", 500) + `"}`)) // Close returns its error
	st.Must(r.t, packer.Close())

	uploads := silo.Queue{Topic: "uploads"}
	s.hostile = r.put(silo.Message{Queue: uploads, Tag: hostile, Keys: []string{hostile}, Properties: map[string]string{hostile: hostile}, Body: []byte(hostile)})
	s.binary = r.put(silo.Message{Queue: uploads, Tag: "picture", Body: append([]byte("\x89PNG\r\n\x1a\n"), bytes.Repeat([]byte{0, 0xff, 'a', 7}, 30)...)})
	s.compressed = r.put(silo.Message{Queue: uploads, Tag: "report", Body: packed.Bytes(), SysFlag: record.FlagCompressed})
	s.large = r.put(silo.Message{Queue: uploads, Tag: "page", Body: []byte(strings.Repeat("<script>alert(1)</script>\n", largeBytes)[:largeBytes])})
}

// join connects a push consumer, which stays until the test ends.
func (r *rig) join(group, clientID, topic, tags string) {
	r.t.Helper()
	beat, err := json.Marshal(map[string]any{"clientID": clientID, "consumerDataSet": []members.Consumer{{
		Group: group, Type: "CONSUME_PASSIVELY", Model: "CLUSTERING", From: "CONSUME_FROM_FIRST_OFFSET",
		Subscriptions: []members.Subscription{{Topic: topic, Type: "TAG", Expression: tags, Version: 1}},
	}}})
	st.Must(r.t, err)
	c := r.dial()
	c.Ask(wiretest.Request(wire.Heartbeat, string(beat))).WantSuccess()
	// The broker drops a client that is silent for two minutes, as it would be on a slow machine.
	go periodic.Repeat(r.t.Context(), slog.Default(), 30*time.Second, "heartbeat", func(context.Context) error {
		c.Ask(wiretest.Request(wire.Heartbeat, string(beat)))
		return nil
	})
}

// commit makes a group if it is new, and sets its offset in each queue of a topic.
func (r *rig) commit(group, topic string, offsets ...int) {
	r.t.Helper()
	c := r.dial()
	c.Ask(wiretest.Request(wire.UpdateGroup, fmt.Sprintf(`{"groupName":%q}`, group))).WantSuccess()
	for id, offset := range offsets {
		c.Ask(wiretest.Request(wire.UpdateOffset, "", "consumerGroup", group, "topic", topic, "queueId", id, "commitOffset", offset)).WantSuccess()
	}
}

// giveUp makes messages dead letters of a group that pulls.
func (r *rig) giveUp(group string, messages ...silo.Receipt) {
	r.t.Helper()
	c := r.dial()
	for _, m := range messages {
		c.Ask(wiretest.Request(wire.SendBack, "", "group", group, "offset", m.LogOffset, "delayLevel", -1)).WantSuccess()
	}
}

func (r *rig) leaseEmails() {
	r.t.Helper()
	settled := 0
	for job, err := range r.store.Receive(r.t.Context(), "mailer", "emails", &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: 1, MaxLeased: 1}) {
		st.Must(r.t, err)
		if settled < 2 {
			st.Must(r.t, job.Retry(r.t.Context(), 0))
		} else {
			st.Must(r.t, job.Ack(r.t.Context()))
		}
		if settled++; settled == 10 {
			break
		}
	}
	r.commit("mailer", "emails")
	r.dial().Ask(wiretest.Request(wire.Pop, "", "consumerGroup", "mailer", "topic", "emails", "queueId", -1, "maxMsgNums", 3,
		"invisibleTime", time.Hour.Milliseconds(), "pollTime", 0, "bornTime", time.Now().UnixMilli(), "initMode", 0)).WantSuccess()
}
