package silo_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

var (
	modelQueues = []silo.Queue{{Topic: "Aa"}, {Topic: "Aa", ID: 1}, {Topic: "BB"}}
	// Aa and BB have the same hash, whether as topics, tags or keys.
	modelWords = []string{"Aa", "BB", "größe"}
	modelHosts = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("[::1]:2")}
)

func setRapidDefaults(t *testing.T) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "8", "rapid.steps": "80", "rapid.nofailfile": "true"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		st.Must(t, flag.Set(name, value))
	}
}

// For a longer search: go test -run Model -rapid.seed=0 -rapid.checks=1000
func TestStoreAgreesWithModel(t *testing.T) {
	setRapidDefaults(t)
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		m := &model{newDir: newDir, dir: newDir()}
		m.open(t)
		defer func() { _ = m.store.Close() }() // after a failure
		t.Repeat(map[string]func(*rapid.T){
			"put": m.put, "batch": m.batch, "submit": m.submit,
			"get": m.get, "lookup": m.lookup, "query": m.query, "offsetAt": m.offsetAt,
			"reopen": m.reopen, "": m.checkRanges,
		})
		m.checkMessages(t)
		st.Must(t, m.store.Close())
		st.WantVerified(t, m.dir)
	})
}

// model is a store and a list of every message that was put into it.
type model struct {
	newDir func() string
	dir    string
	store  *silo.Store
	log    []st.Stored
}

func (m *model) where(keep func(st.Stored) bool) []st.Stored {
	return slices.DeleteFunc(slices.Clone(m.log), func(s st.Stored) bool { return !keep(s) })
}

func (m *model) queue(q silo.Queue) []st.Stored {
	return m.where(func(s st.Stored) bool { return s.Message.Queue == q })
}

var anyMessage = rapid.Custom(func(t *rapid.T) silo.Message {
	word := rapid.SampledFrom(modelWords)
	return silo.Message{
		Queue:      rapid.SampledFrom(modelQueues).Draw(t, "queue"),
		Body:       bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, rapid.IntRange(0, 700).Draw(t, "size")),
		Tag:        rapid.OneOf(word, rapid.Just("")).Draw(t, "tag"),
		Keys:       rapid.SliceOfN(word, 0, 3).Draw(t, "keys"),
		Properties: rapid.MapOfN(rapid.SampledFrom([]string{"UNIQ_KEY", "color"}), word, 0, 2).Draw(t, "properties"),
		Flag:       rapid.Int32().Draw(t, "flag"),
		BornTime:   time.UnixMilli(rapid.Int64Range(0, 1<<42).Draw(t, "born")),
		BornHost:   rapid.SampledFrom(modelHosts).Draw(t, "host"),
	}
})

// anyTime draws a time within a millisecond of some message's store time.
func (m *model) anyTime(t *rapid.T) time.Time {
	if len(m.log) == 0 {
		return time.UnixMilli(1)
	}
	at := m.log[rapid.IntRange(0, len(m.log)-1).Draw(t, "near")].Receipt.StoreTime
	return at.Add(time.Duration(rapid.IntRange(-1, 1).Draw(t, "ms")) * time.Millisecond)
}

func (m *model) add(t *rapid.T, messages []silo.Message, receipts []silo.Receipt) {
	st.WantEqual(t, "receipts", len(receipts), len(messages))
	for i, r := range receipts {
		st.WantEqual(t, "queue", r.Queue, messages[i].Queue)
		st.WantEqual(t, "queue offset", int(r.QueueOffset), len(m.queue(r.Queue)))
		if n := len(m.log); n > 0 {
			last := m.log[n-1].Receipt
			end := last.LogOffset + silo.LogOffset(last.Size)
			opensSegment := i == 0 && r.LogOffset == (end/st.SmallSegment+1)*st.SmallSegment
			if r.LogOffset != end && !opensSegment || r.StoreTime.Before(last.StoreTime) {
				t.Fatalf("%+v can't follow %+v", r, last)
			}
		}
		m.log = append(m.log, st.Stored{Message: messages[i], Receipt: r})
	}
}

func (m *model) put(t *rapid.T) {
	message := anyMessage.Draw(t, "message")
	receipt, err := m.store.Put(t.Context(), message)
	st.Must(t, err)
	m.add(t, []silo.Message{message}, []silo.Receipt{receipt})
}

func (m *model) batch(t *rapid.T) {
	messages := rapid.SliceOfN(anyMessage, 0, 4).Draw(t, "messages")
	receipts, err := m.store.PutBatch(t.Context(), messages)
	st.Must(t, err)
	m.add(t, messages, receipts)
}

func (m *model) submit(t *rapid.T) {
	messages := rapid.SliceOfN(anyMessage, 1, 8).Draw(t, "messages")
	var inFlight []silo.Pending
	for _, message := range messages {
		pending, err := m.store.Submit(t.Context(), message)
		st.Must(t, err)
		inFlight = append(inFlight, pending)
	}
	for i, pending := range inFlight {
		receipts, err := pending.Wait(t.Context())
		st.Must(t, err)
		m.add(t, messages[i:i+1], receipts)
	}
}

func (m *model) get(t *rapid.T) {
	q := rapid.SampledFrom(modelQueues).Draw(t, "queue")
	held := m.queue(q)
	from := silo.QueueOffset(rapid.IntRange(0, len(held)).Draw(t, "from"))
	opts := &silo.GetOptions{
		MaxCount: rapid.IntRange(1, 20).Draw(t, "count"),
		MaxBytes: rapid.SampledFrom([]int{1 << 20, 1500, 1}).Draw(t, "bytes"),
		Tags:     rapid.SliceOfN(rapid.SampledFrom(modelWords), 0, 2).Draw(t, "tags"),
	}
	check := func(page silo.Page) error {
		st.WantEqual(t, "range", page.Range, silo.Range{Max: silo.QueueOffset(len(held))})
		var want []st.Stored
		size := 0
		for _, s := range held[from:page.Next] {
			if len(opts.Tags) == 0 || slices.Contains(opts.Tags, s.Message.Tag) {
				want, size = append(want, s), size+s.Receipt.Size
			}
		}
		st.WantEqual(t, "records", st.StoredOf(page.Records...), want)
		if len(want) > opts.MaxCount || len(want) > 1 && size > opts.MaxBytes {
			t.Fatalf("a page of %d records and %d bytes is beyond its bounds", len(want), size)
		}
		if page.Next < page.Range.Max && len(want) < opts.MaxCount && (len(want) == 0 || size+held[page.Next].Receipt.Size <= opts.MaxBytes) {
			t.Fatalf("the page ends at %d, and has room for more", page.Next)
		}
		return nil
	}
	page, err := m.store.Get(t.Context(), q, from, opts)
	st.Must(t, err)
	st.Must(t, errors.Join(check(page), m.store.View(t.Context(), q, from, opts, check)))

	_, err = m.store.Get(t.Context(), q, page.Range.Max+1, opts)
	st.WantError(t, err, silo.ErrNotFound)
}

func (m *model) lookup(t *rapid.T) {
	if len(m.log) == 0 {
		t.Skip()
	}
	want := rapid.SampledFrom(m.log).Draw(t, "message")
	byOffset, err := m.store.Lookup(t.Context(), want.Receipt.LogOffset)
	st.Must(t, err)
	byID, err := m.store.LookupID(t.Context(), want.Receipt.ID())
	st.Must(t, err)
	st.WantEqual(t, "lookups", st.StoredOf(byOffset, byID), []st.Stored{want, want})

	within := silo.LogOffset(rapid.IntRange(1, want.Receipt.Size-1).Draw(t, "within"))
	_, err = m.store.Lookup(t.Context(), want.Receipt.LogOffset+within)
	st.WantError(t, err, silo.ErrNotFound)
}

func (m *model) query(t *rapid.T) {
	opts := silo.QueryOptions{MaxCount: rapid.IntRange(0, 5).Draw(t, "count")}
	if rapid.Bool().Draw(t, "since") {
		opts.Since = m.anyTime(t)
	}
	if rapid.Bool().Draw(t, "until") {
		opts.Until = m.anyTime(t)
	}
	m.checkQuery(t, rapid.SampledFrom(modelQueues).Draw(t, "queue").Topic, rapid.SampledFrom(modelWords).Draw(t, "key"), opts)
}

func (m *model) checkQuery(t *rapid.T, topic, key string, opts silo.QueryOptions) {
	want := m.where(func(s st.Stored) bool {
		return s.Message.Queue.Topic == topic && (slices.Contains(s.Message.Keys, key) || s.Message.Properties["UNIQ_KEY"] == key) &&
			!s.Receipt.StoreTime.Before(opts.Since) && (opts.Until.IsZero() || !s.Receipt.StoreTime.After(opts.Until))
	})
	if opts.MaxCount > 0 {
		want = want[max(len(want)-opts.MaxCount, 0):]
	}
	got, err := m.store.Query(t.Context(), topic, key, &opts)
	st.Must(t, err)
	st.WantEqual(t, "query", st.StoredOf(got...), want)
}

func (m *model) offsetAt(t *rapid.T) {
	q, at := rapid.SampledFrom(modelQueues).Draw(t, "queue"), m.anyTime(t)
	earlier := m.where(func(s st.Stored) bool { return s.Message.Queue == q && s.Receipt.StoreTime.Before(at) })
	got, err := m.store.OffsetAt(t.Context(), q, at)
	st.Must(t, err)
	st.WantEqual(t, "offset", int(got), len(earlier))
}

func (m *model) open(t *rapid.T) {
	opts := st.SmallOptions(rapid.SampledFrom([]silo.FlushMode{silo.FlushSync, silo.FlushAsync}).Draw(t, "flush"))
	opts.StoreHost = rapid.SampledFrom(modelHosts).Draw(t, "host")
	store, err := silo.Open(t.Context(), m.dir, opts)
	st.Must(t, err)
	m.store = store
}

func (m *model) reopen(t *rapid.T) { m.reopenAndCheck(t, m.checkReadOnly) }

// reopenAndCheck calls check before the store is opened again. It reports whether the store was closed at all.
func (m *model) reopenAndCheck(t *rapid.T, check func(*rapid.T)) bool {
	switch rapid.SampledFrom([]string{"beside the writer", "closed", "crashed"}).Draw(t, "how") {
	case "beside the writer":
		check(t)
		return false
	case "crashed":
		m.dir = m.copyLive(t)
	}
	st.Must(t, m.store.Close())
	check(t)
	m.open(t)
	return true
}

// copyLive returns a copy of the directory as killing the process would leave it. The
// store writes in the background, so a copy is consistent only if it still equals the
// directory afterwards.
func (m *model) copyLive(t *rapid.T) string {
	for range 100 {
		dir := m.newDir()
		err := os.CopyFS(dir, os.DirFS(m.dir))
		copied, copyErr := st.HashTree(dir)
		live, liveErr := st.HashTree(m.dir)
		if err = errors.Join(err, copyErr, liveErr); err == nil && maps.Equal(copied, live) {
			return dir
		} else if !errors.Is(err, fs.ErrNotExist) {
			st.Must(t, err)
		}
	}
	t.Fatalf("the store's files keep changing")
	return ""
}

func (m *model) checkReadOnly(t *rapid.T) {
	store, err := silo.Open(t.Context(), m.dir, &silo.Options{ReadOnly: true})
	st.Must(t, err)
	defer func() { st.Must(t, store.Close()) }()
	reader := model{store: store, log: m.log}
	reader.checkRanges(t)
	reader.checkMessages(t)
}

func (m *model) checkRanges(t *rapid.T) {
	var want []silo.QueueRange
	for _, q := range modelQueues {
		if n := len(m.queue(q)); n > 0 {
			want = append(want, silo.QueueRange{Queue: q, Range: silo.Range{Max: silo.QueueOffset(n)}})
		}
	}
	st.WantEqual(t, "queues", m.store.Queues(), want)
	st.WantEqual(t, "messages", int(m.store.Stats().Messages), len(m.log))
}

func (m *model) checkMessages(t *rapid.T) {
	for i, q := range modelQueues {
		st.WantEqual(t, q.String(), st.StoredOf(st.ReadQueue(t, m.store, q)...), m.queue(q))
		m.checkQuery(t, q.Topic, modelWords[i], silo.QueryOptions{})
	}
}

// The crash simulation has the full model of timers and leases. This one adds the real file
// system, and a second store that reads beside the writer.
func TestTimersAndLeasesAgreeWithModel(t *testing.T) {
	setRapidDefaults(t)
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		m := &jobModel{model: model{newDir: newDir, dir: newDir()}, attempts: map[string]int{}, leased: map[string]silo.Job{}}
		m.open(t)
		defer func() { _ = m.store.Close() }() // after a failure
		t.Repeat(map[string]func(*rapid.T){
			"time": m.putTimer, "recall": m.recall, "put": m.putJob, "receive": m.receive, "settle": m.settle,
			"reopen": m.reopen, "": func(t *rapid.T) { m.checkCounts(t, m.store) },
		})
		st.Must(t, m.store.Close())
		st.WantVerified(t, m.dir)
	})
}

// jobModel is a store with timers that are never due, and one group that receives.
type jobModel struct {
	model
	timers   []silo.Receipt // that wait
	jobs     int
	attempts map[string]int // of each job that has not been acknowledged, by its body
	leased   map[string]silo.Job
}

func (m *jobModel) putTimer(t *rapid.T) {
	message := anyMessage.Draw(t, "message") // whose UNIQ_KEY others may have too
	message.DeliverAt = time.Now().AddDate(0, 0, rapid.IntRange(1, 400).Draw(t, "days"))
	receipt, err := m.store.Put(t.Context(), message)
	st.Must(t, err)
	m.timers = append(m.timers, receipt)
}

func (m *jobModel) recall(t *rapid.T) {
	if len(m.timers) == 0 {
		t.Skip()
	}
	i := rapid.IntRange(0, len(m.timers)-1).Draw(t, "timer")
	st.Must(t, m.store.Recall(t.Context(), m.timers[i]))
	st.WantError(t, m.store.Recall(t.Context(), m.timers[i]), silo.ErrTooLate)
	m.timers = slices.Delete(m.timers, i, i+1)
}

func (m *jobModel) putJob(t *rapid.T) {
	m.jobs++
	body := strconv.Itoa(m.jobs)
	_, err := m.store.Put(t.Context(), silo.Message{Queue: silo.Queue{Topic: "jobs", ID: m.jobs % 2}, Body: []byte(body)})
	st.Must(t, err)
	m.attempts[body] = 0
}

func (m *jobModel) receive(t *rapid.T) {
	if len(m.leased) == len(m.attempts) {
		t.Skip()
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for job, err := range m.store.Receive(ctx, "g", "jobs", &silo.ReceiveOptions{Lease: time.Hour, MaxAttempts: 1 << 20}) {
		st.Must(t, err)
		body := string(job.Body)
		before, owed := m.attempts[body]
		if _, leased := m.leased[body]; leased || !owed || job.Attempt != before+1 {
			t.Fatalf("job %s comes as attempt %d; the attempts so far are %v", body, job.Attempt, m.attempts)
		}
		m.attempts[body], m.leased[body] = job.Attempt, job
		break
	}
}

func (m *jobModel) settle(t *rapid.T) {
	if len(m.leased) == 0 {
		t.Skip()
	}
	body := rapid.SampledFrom(slices.Sorted(maps.Keys(m.leased))).Draw(t, "job")
	job := m.leased[body]
	delete(m.leased, body)
	if rapid.Bool().Draw(t, "fails") {
		st.Must(t, job.Retry(t.Context(), 0))
	} else {
		st.Must(t, job.Ack(t.Context()))
		delete(m.attempts, body)
	}
	st.WantError(t, job.Ack(t.Context()), silo.ErrLeaseEnded)
}

func (m *jobModel) reopen(t *rapid.T) {
	if rapid.IntRange(0, 3).Draw(t, "rarely") < 3 { // a hand-back has many syncs
		return
	}
	if m.reopenAndCheck(t, func(t *rapid.T) {
		store, err := silo.Open(t.Context(), m.dir, &silo.Options{ReadOnly: true})
		st.Must(t, err)
		defer func() { st.Must(t, store.Close()) }()
		m.checkCounts(t, store)
	}) {
		clear(m.leased)
	}
}

func (m *jobModel) checkCounts(t *rapid.T, store *silo.Store) {
	var waiting []silo.Receipt
	for w, err := range store.Waiting(t.Context(), nil) {
		st.Must(t, err)
		waiting = append(waiting, w.Receipt())
	}
	if !slices.Equal(waiting, m.timers) || int(store.Stats().Timers) != len(m.timers) {
		t.Fatalf("%d timers are counted, and %+v listed, want %+v", store.Stats().Timers, waiting, m.timers)
	}
	positions, err := store.Positions(t.Context())
	st.Must(t, err)
	lag := 0
	for _, p := range positions {
		lag += int(p.Lag)
	}
	if len(positions) > 0 { // the group has received
		st.WantEqual(t, "lag", lag, len(m.attempts))
	}
}
