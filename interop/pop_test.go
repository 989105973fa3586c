package interop

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/server/remoting/wire"
	"github.com/silo/silo/interop/rocketmq"
)

// RocketMQ's codes for POP.
const (
	codePop             wire.Code = 200050
	codeAck             wire.Code = 200051
	codeChangeInvisible wire.Code = 200053
	codeBatchAck        wire.Code = 200151
	codeSetRequestMode  wire.Code = 401
	codeNoMessage       wire.Code = 210
)

const (
	jobs        = "jobs"
	reviveTopic = "rmq_sys_REVIVE_LOG_DefaultCluster"
	// The groups.
	poppers, ordered, newcomers = "poppers", "ordered", "newcomers"
)

// A popped message has a number as its body.
type popped struct {
	n, attempt   int
	group, topic string // the retry topic, if it is from there
	offset       int64
	handle       string
	visible      time.Time
}

// pop returns up to count messages, or none.
func (b javaBroker) pop(group string, count int, invisible time.Duration) (messages []popped) {
	b.t.Helper()
	answer := b.ask(codePop, "", "consumerGroup", group, "topic", jobs, "queueId", 0, "maxMsgNums", count, "invisibleTime", invisible.Milliseconds(),
		"pollTime", 0, "bornTime", time.Now().Add(time.Minute).UnixMilli(), "initMode", 0, "order", group == ordered)
	if answer.Code == codeNoMessage {
		return nil
	}
	must(b.t, answer.Err())
	field := answer.Fields.Get
	popTime, err := strconv.ParseInt(field("popTime"), 10, 64)
	must(b.t, err)
	var start int64
	for _, m := range primitive.DecodeMessage(answer.Body) {
		p := popped{attempt: int(m.ReconsumeTimes) + 1, group: group, topic: "%RETRY%" + group + "_" + jobs, offset: m.QueueOffset, handle: m.GetProperty("POP_CK")}
		if p.handle == "" {
			if !slices.ContainsFunc(messages, func(p popped) bool { return p.topic == jobs }) {
				start = m.QueueOffset
			}
			p.topic, p.handle = jobs, fmt.Sprint(start, popTime, invisible.Milliseconds(), " ", field("reviveQid"), " 0 broker-a 0 ", m.QueueOffset)
		}
		p.n, err = strconv.Atoi(string(m.Body))
		must(b.t, err)
		p.visible = time.UnixMilli(popTime).Add(invisible)
		messages = append(messages, p)
	}
	return messages
}

func (b javaBroker) mustPop(group string, count int, invisible time.Duration) []popped {
	b.t.Helper()
	messages := b.pop(group, count, invisible)
	equal(b.t, "the messages popped", count, len(messages))
	return messages
}

func (p popped) fields(more ...any) []any {
	return append(more, "consumerGroup", p.group, "topic", p.topic, "queueId", 0, "offset", p.offset, "extraInfo", p.handle)
}

func (b javaBroker) ack(messages ...popped) {
	b.t.Helper()
	for _, p := range messages {
		b.do(codeAck, "", p.fields()...)
	}
}

// ackBatch acknowledges some of the first eight messages of a pop, with a bit for each.
func (b javaBroker) ackBatch(first popped, bits byte) {
	b.t.Helper()
	words := strings.Fields(first.handle)
	b.do(codeBatchAck, fmt.Sprintf(`{"brokerName":"broker-a","acks":[{"c":%q,"t":%q,"r":"0","q":0,"so":%s,"pt":%s,"it":%s,"rq":%s,"b":%q}]}`,
		first.group, first.topic, words[0], words[1], words[2], words[3], base64.StdEncoding.EncodeToString([]byte{bits})))
}

// popAll pops and acknowledges until it has got the wanted attempts of each message.
func (b javaBroker) popAll(group string, want map[int][]int) {
	b.t.Helper()
	got := map[int][]int{}
	for deadline := time.Now().Add(time.Minute); !maps.EqualFunc(got, want, slices.Equal) && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		for _, p := range b.pop(group, 32, time.Hour) {
			got[p.n] = append(got[p.n], p.attempt)
			slices.Sort(got[p.n])
			b.ack(p)
		}
	}
	equal(b.t, "the attempts that RocketMQ gives "+group, want, got)
}

func putJobs(t *testing.T, store putter, from, to int) {
	t.Helper()
	for n := from; n < to; n++ {
		_, err := store.Put(rocketmq.Message{Topic: jobs, Body: []byte(strconv.Itoa(n)), Properties: map[string]string{"UNIQ_KEY": uniqueKey(n)}})
		must(t, err)
	}
}

// receive calls each with the next count jobs of a group.
func receive(t *testing.T, store *silo.Store, group string, count, maxAttempts int, each func(n int, job silo.Job)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for job, err := range store.Receive(ctx, group, jobs, &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: maxAttempts}) {
		must(t, err)
		n, err := strconv.Atoi(string(job.Body))
		must(t, err)
		each(n, job)
		if count--; count == 0 {
			return
		}
	}
}

func awaitSavedOffsets(t *testing.T, dir string, want map[string]int64) {
	t.Helper()
	await(t, fmt.Sprint("the saved consumer offsets ", want), func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "config", "consumerOffset.json"))
		document, err := jsonfile.Parse(text) // it fails until the file is there
		return err == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(want)), func(key string) bool {
			offset, found := document.Object("offsetTable").Object(key).Int("0")
			return !found || offset != want[key]
		})
	})
}

func TestPopsAreHandedOver(t *testing.T) {
	t.Parallel()
	dir, settings := t.TempDir(), timerSettings()
	// With one revive queue, RocketMQ later has to read on from where Silo has stopped.
	settings["reviveQueueNum"], settings["flushConsumerOffsetInterval"] = "1", "200"
	visible := popAndKill(t, dir, startJavaBroker(t, dir, settings))

	store := openSilo(t, dir, nil)
	attempts := map[int]int{}
	receive(t, store, poppers, 10, 0, func(n int, job silo.Job) {
		if time.Now().Before(visible[n]) {
			t.Errorf("message %d has come %v early", n, time.Until(visible[n]))
		}
		attempts[n] = job.Attempt
		must(t, job.Ack(t.Context()))
	})
	equal(t, "the attempts that Silo gives", map[int]int{1: 2, 4: 2, 6: 2, 7: 2, 10: 3, 11: 2, 12: 2, 14: 1, 15: 1, 16: 1}, attempts)
	positions, err := store.Positions(t.Context())
	must(t, err)
	for _, p := range positions {
		if p.Group == poppers && p.Lag+p.Retrying > 0 {
			t.Fatalf("more messages are to come: %+v", p)
		}
	}
	// An ordered pop leaves the offset at the first message that is not acknowledged.
	next := 2
	receive(t, store, ordered, 13, 0, func(n int, job silo.Job) {
		equal(t, "the ordered group's next message", next, n)
		next++
		must(t, job.Ack(t.Context()))
	})
	leaveLeases(t, store)
	must(t, store.Close())
	verify(t, dir)

	java := startJavaBroker(t, dir, settings)
	// The offset is at the open lease, so the later messages are repeated.
	unsettled := map[int][]int{18: {2}, 19: {2}, 20: {1}, 21: {1}, 22: {1}}
	java.popAll(poppers, unsettled)
	java.popAll(newcomers, unsettled)
	java.popAll(ordered, map[int][]int{15: {1}, 16: {1}, 17: {1}, 18: {1}, 19: {1}, 20: {1}, 21: {1}, 22: {1}})
	dead := java.do(wire.Pull, "", "consumerGroup", "undertakers", "topic", "%DLQ%"+newcomers, "queueId", 0, "queueOffset", 0, "maxMsgNums", 32,
		"sysFlag", 4, "commitOffset", 0, "suspendTimeoutMillis", 0, "subscription", "*", "subVersion", 0, "expressionType", "TAG")
	equal(t, "the dead letter", "17", string(primitive.DecodeMessage(dead.Body)[0].Body))

	// RocketMQ revives this message after any that it would revive from before the takeover.
	putJobs(t, java, 23, 24)
	java.mustPop(poppers, 1, 2*time.Second)
	java.popAll(poppers, map[int][]int{23: {2}})
}

// popAndKill leaves messages in every state. It returns when those that are hidden become visible.
func popAndKill(t *testing.T, dir string, java javaBroker) (visible map[int]time.Time) {
	const long = 35 * time.Second
	java.makeTopic(jobs)
	java.do(codeSetRequestMode, fmt.Sprintf(`{"topic":%q,"consumerGroup":%q,"mode":"POP","popShareQueueNum":0}`, jobs, poppers))
	putJobs(t, java, 0, 14)
	held := java.mustPop(poppers, 8, long)
	java.ack(held[0], held[3])
	java.ackBatch(held[0], 1<<2|1<<5)
	java.do(codeChangeInvisible, "", held[4].fields("invisibleTime", (long+2*time.Second).Milliseconds())...)
	held[4].visible = held[4].visible.Add(2 * time.Second)

	// RocketMQ itself retries 9 to 12. It then hands out 9, which is acknowledged, and 10.
	brief := java.mustPop(poppers, 6, 4*time.Second)
	java.ack(brief[0], brief[5])
	retries := "%RETRY%" + poppers + "_" + jobs
	await(t, "RocketMQ's retries", func() bool { return len(java.read(retries)) == 4 })
	must(t, java.Set("timerStopDequeue", "true"))
	again := java.mustPop(poppers, 2, 5*time.Second)
	equal(t, "the first retries", []int{9, 10}, []int{again[0].n, again[1].n})
	java.ack(again[0])
	putJobs(t, java, 14, 17)

	inOrder := java.mustPop(ordered, 5, long)
	java.ack(inOrder[0], inOrder[1], inOrder[3])
	// RocketMQ would repeat what it has done since it last saved its offsets, and so would Silo.
	awaitSavedOffsets(t, dir, map[string]int64{
		jobs + "@" + poppers: 14, retries + "@" + poppers: 2, jobs + "@" + ordered: 2, reviveTopic + "@CID_RMQ_SYS_REVIVE_GROUP": 0,
	})
	await(t, "the file of ordered pops", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "config", "consumerOrderInfo.json"))
		return strings.Contains(string(text), jobs+"@"+ordered)
	})
	java.Kill()

	visible = map[int]time.Time{}
	for _, p := range slices.Concat(held, again) {
		visible[p.n] = p.visible
	}
	return visible
}

// leaveLeases has two groups fail messages in each way. RocketMQ knows nothing of the second.
func leaveLeases(t *testing.T, store *silo.Store) {
	must(t, store.Commit(t.Context(), newcomers, silo.Queue{Topic: jobs}, 17))
	putJobs(t, siloReader{t.Context(), store}, 17, 23)
	for _, group := range []string{poppers, newcomers} {
		receive(t, store, group, 1, 1, func(_ int, job silo.Job) { must(t, job.Retry(t.Context(), 0)) })
		leased := map[int]silo.Job{}
		receive(t, store, group, 4, 0, func(n int, job silo.Job) { leased[n] = job })
		must(t, leased[18].Retry(t.Context(), 0))
		must(t, leased[19].Retry(t.Context(), 10*time.Second))
		must(t, leased[21].Ack(t.Context()))
	}
}
