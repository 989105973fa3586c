package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// The rows of this file load the brokers through the remoting protocol, with a light client.
const (
	wirePullRow     = "remoting/async/pull"
	wireDeliveryRow = "remoting/async/delivery"
	wirePacedRow    = "remoting/async/paced"
	wireColdRow     = "remoting/async/cold"
)

var wireRows = slices.Concat(
	wireSendRows("async/batch", "batches of 32, async", 2.5),
	wireSendRows("async/single", "64 senders, async", 3.5),
	wireSendRows("sync/batch", "batches of 32, sync", 2.5),
	wireSendRows("sync/single", "64 senders, sync", 2.5),
	[]row{
		{wirePullRow + "/cpu", "Cached pulls for the CPU time", messagesPerCPUSecond, nil},
		{wirePullRow + "/rate", "Cached pulls", messagesPerSecond, beatsRocketMQ(2)},
		{wireDeliveryRow + "/p99", "Send to consumer, 500 a second, p99", microseconds, beatsRocketMQ(4)},
		{wirePacedRow + "/p50", "Send to consumer, 5,000 a second, p50", microseconds, nil},
		{wirePacedRow + "/p99", "Send to consumer, 5,000 a second, p99", microseconds, beatsRocketMQ(4)},
		{wirePacedRow + "/p99.9", "Send to consumer, 5,000 a second, p99.9", microseconds, nil},
		{wireColdRow + "/cpu", "Catching up from disk, for the CPU time", messagesPerCPUSecond, nil},
		{wireColdRow + "/rate", "Catching up from disk", messagesPerSecond, nil},
		{wireColdRow + "/p99", "Send to consumer meanwhile, p99", microseconds, nil},
	},
)

func wireSendRows(name, title string, times float64) []row {
	return []row{
		{"remoting/" + name + "/cpu", "Sends for the CPU time, " + title, messagesPerCPUSecond, beatsRocketMQ(times)},
		{"remoting/" + name + "/rate", "Sends, " + title, messagesPerSecond, nil},
	}
}

var (
	busyTopic    = wireTopic{topic, 64}
	backlogTopic = wireTopic{"backlog", 64}
	lonelyTopic  = wireTopic{"lonely", 1}
	pacedTopic   = wireTopic{"paced", 8}
)

// settleTime is long enough for a broker to sync what a round has sent.
const settleTime = 1200 * time.Millisecond

// A wireJob runs all brokers with one flush mode, and lets them take turns in each row.
type wireJob struct{ sync bool }

func (j wireJob) prefix() string {
	if j.sync {
		return "remoting/sync/"
	}
	return "remoting/async/"
}

func (j wireJob) rows() []string { return wireRowsIn(j.prefix()) }

func wireRowsIn(prefix string) []string {
	return slices.DeleteFunc(namesOf(wireRows), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// A wireStep is work that gives several rows, whose names start with name.
type wireStep struct {
	name    string
	bare    bool // the bare broker takes part
	warmUps int
	prepare func(*wireBroker) error // may be nil
	// round returns its figures by the rest of their rows' names.
	round func(*wireBroker) (map[string]float64, error)
}

func (j wireJob) run(ctx context.Context, b *bench, dir string) error {
	var brokers []*wireBroker
	for _, peer := range []string{siloPeer, rocketMQPeer, barePeer} {
		if !b.runs(peer) {
			continue
		}
		log.Printf("%s: starting %s", j.prefix(), peer)
		w := &wireBroker{peer: peer, dir: filepath.Join(dir, peer)}
		var err error
		if w.broker, err = brokerStarts[peer](ctx, w.dir, brokerSetup{sync: j.sync, jvm: storeJVM, pprofDir: b.pprofDir}); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
		defer w.kill()
		if err := w.inTurn(func() error { return createTopics(ctx, w) }); err != nil {
			return fmt.Errorf("%s: %w", peer, err)
		}
		brokers = append(brokers, w)
	}
	for _, step := range j.steps(ctx, b) {
		if b.wants(wireRowsIn(step.name + "/")...) {
			if err := step.run(ctx, b, brokers); err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
		}
	}
	return nil
}

func createTopics(ctx context.Context, w *wireBroker) error {
	topics := []wireTopic{busyTopic, backlogTopic, lonelyTopic, pacedTopic}
	_, err := w.withClients(ctx, len(topics), func(i int, c *wireClient) error { return c.createTopic(topics[i].name, topics[i].queues) })
	return err
}

func (j wireJob) steps(ctx context.Context, b *bench) []wireStep {
	sends := func(name string, load sendLoad) wireStep {
		return wireStep{name: j.prefix() + name, bare: true, warmUps: 2, round: func(w *wireBroker) (map[string]float64, error) {
			return w.rates(b.scaledTime(settleTime), func() (int, time.Duration, error) {
				elapsed, err := w.send(ctx, load)
				return load.messages(), elapsed, err
			})
		}}
	}
	steps := []wireStep{
		sends("single", sendLoad{busyTopic, 64, 1, b.scaled(2000, 1)}),
		sends("batch", sendLoad{busyTopic, 8, batch, b.scaled(200, 1) * batch}),
	}
	if j.sync {
		return steps
	}

	// Single sends spread a queue's messages over the log, as many producers do.
	backlog := sendLoad{backlogTopic, 64, 1, b.scaled(200, 1) * batch}
	fill := func(w *wireBroker) error {
		if ends, err := w.ends(ctx, backlogTopic); err != nil || ends[0] != 0 {
			return err
		}
		_, err := w.send(ctx, backlog)
		return err
	}
	paced := func(name string, t wireTopic, perSecond int) wireStep {
		return wireStep{name: name, warmUps: 2, round: func(w *wireBroker) (map[string]float64, error) {
			took, err := w.pace(ctx, t, perSecond, func() error { time.Sleep(b.scaledTime(3 * time.Second)); return nil })
			return percentiles(took), err
		}}
	}
	return append(steps,
		wireStep{name: wirePullRow, bare: true, warmUps: 2, prepare: fill, round: func(w *wireBroker) (map[string]float64, error) {
			return w.rates(0, func() (int, time.Duration, error) { return w.pull(ctx, backlogTopic, int64(backlog.depth), 8, 4) })
		}},
		paced(wirePacedRow, pacedTopic, 5000),
		paced(wireDeliveryRow, lonelyTopic, 500),
		wireStep{name: wireColdRow, warmUps: 1, prepare: fill, round: func(w *wireBroker) (map[string]float64, error) {
			return catchUp(ctx, w, backlog)
		}},
	)
}

func (b *bench) scaledTime(d time.Duration) time.Duration { return time.Duration(b.scale * float64(d)) }

func (s wireStep) run(ctx context.Context, b *bench, brokers []*wireBroker) error {
	brokers = slices.DeleteFunc(slices.Clone(brokers), func(w *wireBroker) bool { return w.peer == barePeer && !s.bare })
	measured := map[*wireBroker]figures{}
	for _, w := range brokers {
		measured[w] = figures{}
		if s.prepare != nil {
			if err := w.inTurn(func() error { return s.prepare(w) }); err != nil {
				return fmt.Errorf("%s: %w", w.peer, err)
			}
		}
	}
	for round := -s.warmUps; round < b.rounds; round++ {
		for turn := range brokers {
			w := brokers[(turn+round+s.warmUps)%len(brokers)]
			syscall.Sync()
			var values map[string]float64
			if err := w.inTurn(func() (err error) {
				var profiling errgroup.Group
				if round == 0 {
					profiling.Go(func() error { return w.profiler.save(ctx, s.name, "profile?seconds=3") })
				}
				values, err = s.round(w)
				return errors.Join(err, profiling.Wait())
			}); err != nil {
				return fmt.Errorf("%s: %w", w.peer, err)
			}
			for name, value := range values {
				if row := s.name + "/" + name; round >= 0 && rowIndex(row) >= 0 {
					measured[w].add(row, w.peer, value)
				}
			}
		}
	}
	var err error
	for _, w := range brokers {
		err = errors.Join(err, measured[w].record(b, w.settings))
	}
	return err
}

// rates returns the messages of work for each second, and for each second of the broker's CPU time.
// That time also counts a pause after the work, in which the broker finishes what it has put off.
func (w *wireBroker) rates(pause time.Duration, work func() (messages int, elapsed time.Duration, err error)) (map[string]float64, error) {
	before, err := cpuTime(w.pid)
	if err != nil {
		return nil, err
	}
	messages, elapsed, err := work()
	if err != nil {
		return nil, err
	}
	time.Sleep(pause)
	after, err := cpuTime(w.pid)
	return map[string]float64{"rate": perSecond(messages, elapsed), "cpu": perSecond(messages, after-before)}, err
}

func percentiles(took []time.Duration) map[string]float64 {
	slices.Sort(took)
	values := map[string]float64{}
	for name, thousandths := range map[string]int{"p50": 500, "p99": 990, "p99.9": 999} {
		if len(took) > 0 {
			values[name] = took[len(took)*thousandths/1000].Seconds() * 1e6
		}
	}
	return values
}

// catchUp pulls a backlog that is not in the page cache, while live messages are sent and consumed.
func catchUp(ctx context.Context, w *wireBroker, backlog sendLoad) (values map[string]float64, err error) {
	if err := evict(w.pid, w.dir); err != nil {
		return nil, err
	}
	before, err := diskReadBytes(w.pid)
	if err != nil {
		return nil, err
	}
	took, err := w.pace(ctx, pacedTopic, 2000, func() (err error) {
		values, err = w.rates(0, func() (int, time.Duration, error) { return w.pull(ctx, backlog.wireTopic, int64(backlog.depth), 4, 1) })
		return err
	})
	if err != nil {
		return nil, err
	}
	values["p99"] = percentiles(took)["p99"]
	after, err := diskReadBytes(w.pid)
	if bodies := int64(backlog.messages()) * wireBodyBytes; err == nil && after-before < bodies*9/10 {
		err = fmt.Errorf("the broker has read only %d bytes from the disk for %d bytes of messages; is -dir on a disk?", after-before, bodies)
	}
	return values, err
}

func diskReadBytes(pid int) (int64, error) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	return numberAfter(counts, "read_bytes: "), err
}
