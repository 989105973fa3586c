package interop

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/silo/silo/interop/rocketmq"
)

// A writer is either store, running in a process of its own.
type writer interface {
	Put(...rocketmq.Message) ([]rocketmq.Receipt, error)
	PutBatch(...rocketmq.Message) ([]rocketmq.Receipt, error)
	Stop() error
	Kill()
}

// A reader is either store, open.
type reader interface {
	Queues() ([]rocketmq.Queue, error)
	Read(topic string, queueID int, tag string) ([]rocketmq.Message, error)
	Query(topic, key string) ([]rocketmq.Message, error)
}

// A ledger makes up messages, and remembers those that were acknowledged.
type ledger struct {
	rand  *rand.Rand
	made  int
	acked []rocketmq.Message
}

func newLedger() *ledger { return &ledger{rand: rand.New(rand.NewPCG(1, 2))} }

var tags = []string{"paid", "已付款", "😀", "polygenelubricants"}

func (l *ledger) message() rocketmq.Message {
	l.made++
	m := rocketmq.Message{
		Topic:          []string{"orders", "payments", "%RETRY%billing"}[l.rand.IntN(3)],
		QueueID:        l.rand.IntN(3),
		Body:           make([]byte, l.rand.IntN(1500)),
		Flag:           int32(l.rand.Uint32()),
		BornTimestamp:  1_700_000_000_000 + int64(l.made),
		BornHost:       netip.MustParseAddrPort("192.0.2.7:50123"),
		ReconsumeTimes: l.rand.Int32N(3),
		Properties: map[string]string{
			"TAGS":     tags[l.rand.IntN(len(tags))],
			"KEYS":     fmt.Sprintf("订单-%d group-%d", l.made, l.made/10),
			"UNIQ_KEY": fmt.Sprintf("C0000207%024X", l.made),
			"region":   "south east",
		},
	}
	for i := range m.Body {
		m.Body[i] = byte(l.rand.Uint32())
	}
	if l.rand.IntN(5) == 0 {
		m.BornHost, m.SysFlag = netip.MustParseAddrPort("[2001:db8::7]:50123"), 0x10
	}
	return m
}

// putOne makes one put, now and then of a batch.
func (l *ledger) putOne(w writer) error {
	messages, put := []rocketmq.Message{l.message()}, w.Put
	if l.rand.IntN(8) == 0 {
		put = w.PutBatch
		for range 1 + l.rand.IntN(5) {
			next, m := l.message(), messages[0]
			m.Body, m.Flag, m.Properties = next.Body, next.Flag, next.Properties
			messages = append(messages, m)
		}
	}
	receipts, err := put(messages...)
	if err != nil {
		return err
	}
	for i, m := range messages {
		m.Receipt = receipts[i]
		l.acked = append(l.acked, m)
	}
	return nil
}

func (l *ledger) put(t *testing.T, w writer, puts int) {
	t.Helper()
	for range puts {
		must(t, l.putOne(w))
	}
}

// killWhilePutting returns once w has died with puts under way.
func (l *ledger) killWhilePutting(t *testing.T, w writer) {
	t.Helper()
	go w.Kill()
	defer w.Kill()
	for range 100_000 {
		if l.putOne(w) != nil {
			return
		}
	}
	t.Fatal("the writer outlived SIGKILL")
}

// checkMessages fails unless r has every acknowledged message at its offsets,
// also through a tag filter. It returns all that r has, which after a kill can
// be more.
func (l *ledger) checkMessages(t *testing.T, r reader) []rocketmq.Message {
	t.Helper()
	queues, err := r.Queues()
	must(t, err)
	var all []rocketmq.Message
	for _, q := range queues {
		all = append(all, readQueue(t, r, q)...)
	}
	byLogOffset := map[int64]rocketmq.Message{}
	for _, m := range all {
		byLogOffset[m.LogOffset] = m
	}
	if len(byLogOffset) != len(all) {
		t.Fatalf("%d queue entries lead to %d records", len(all), len(byLogOffset))
	}
	assigned := cmpopts.IgnoreFields(rocketmq.Message{}, "StoreHost", "StoreTimestamp", "Size", "ID")
	for _, want := range l.acked {
		equal(t, "acknowledged message", want, byLogOffset[want.LogOffset], assigned)
	}
	return all
}

func readQueue(t *testing.T, r reader, q rocketmq.Queue) []rocketmq.Message {
	t.Helper()
	messages, err := r.Read(q.Topic, q.QueueID, "")
	must(t, err)
	if int64(len(messages)) != q.Max-q.Min {
		t.Fatalf("read %d messages from %+v", len(messages), q)
	}
	byTag := map[string][]int64{}
	for i, m := range messages {
		if m.Topic != q.Topic || m.QueueID != q.QueueID || m.QueueOffset != q.Min+int64(i) {
			t.Fatalf("entry %d of %+v leads to %s/%d offset %d", i, q, m.Topic, m.QueueID, m.QueueOffset)
		}
		delete(m.Properties, "__CRC32#") // only RocketMQ shows it
		byTag[m.Properties["TAGS"]] = append(byTag[m.Properties["TAGS"]], m.LogOffset)
	}
	for _, tag := range tags {
		tagged, err := r.Read(q.Topic, q.QueueID, tag)
		must(t, err)
		equal(t, fmt.Sprintf("%+v with tag %s", q, tag), byTag[tag], logOffsets(tagged))
	}
	return messages
}

// checkKeys fails unless r finds every acknowledged message by each of its keys.
func (l *ledger) checkKeys(t *testing.T, r reader) {
	t.Helper()
	for _, m := range l.acked {
		for _, key := range m.Keys() {
			found, err := r.Query(m.Topic, key)
			must(t, err)
			if got := logOffsets(found); !slices.Contains(got, m.LogOffset) {
				t.Fatalf("key %s#%s leads to log offsets %v, without %d", m.Topic, key, got, m.LogOffset)
			}
		}
	}
}

func logOffsets(messages []rocketmq.Message) []int64 {
	var offsets []int64
	for _, m := range messages {
		offsets = append(offsets, m.LogOffset)
	}
	return offsets
}

func equal[T any](t *testing.T, what string, want, got T, opts ...cmp.Option) {
	t.Helper()
	opts = append(opts, cmpopts.EquateComparable(netip.AddrPort{}), cmp.Comparer(bytes.Equal))
	if diff := cmp.Diff(want, got, opts...); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
