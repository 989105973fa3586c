package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/interop/rocketmq"
)

// childEnv makes the test binary a Silo process that can be killed. It holds a
// childConfig in JSON.
const childEnv = "SILO_INTEROP_CHILD"

type childConfig struct {
	Dir   string
	Flush silo.FlushMode
}

func TestMain(m *testing.M) {
	config := os.Getenv(childEnv)
	if config == "" {
		os.Exit(m.Run())
	}
	if err := serveChild(context.Background(), config); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serveChild answers each list of messages on standard input with its
// receipts, and closes the store when the input ends.
func serveChild(ctx context.Context, text string) error {
	var config childConfig
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return err
	}
	store, err := silo.Open(ctx, config.Dir, &silo.Options{Flush: config.Flush})
	if err != nil {
		return err
	}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for in.More() {
		var messages []rocketmq.Message
		if err := in.Decode(&messages); err != nil {
			return err
		}
		receipts, err := siloPut(ctx, store, messages...)
		if err != nil {
			return err
		}
		if err := out.Encode(receipts); err != nil {
			return err
		}
	}
	return store.Close()
}

// A siloProcess is a writer that runs serveChild.
type siloProcess struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	wait   func() error
}

func startSilo(t *testing.T, config childConfig) *siloProcess {
	t.Helper()
	text, err := json.Marshal(config)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), childEnv+"="+string(text))
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	p := &siloProcess{cmd: cmd, stdin: stdin, stdout: bufio.NewReader(stdout), wait: sync.OnceValue(cmd.Wait)}
	t.Cleanup(p.Kill)
	return p
}

func (p *siloProcess) PutBatch(messages ...rocketmq.Message) (receipts []rocketmq.Receipt, err error) {
	if err := json.NewEncoder(p.stdin).Encode(messages); err != nil {
		return nil, err
	}
	line, err := p.stdout.ReadBytes('\n')
	if err != nil {
		return nil, fmt.Errorf("the Silo process ended: %w", err)
	}
	err = json.Unmarshal(line, &receipts)
	return receipts, err
}

func (p *siloProcess) Put(messages ...rocketmq.Message) ([]rocketmq.Receipt, error) {
	var all []rocketmq.Receipt
	for _, m := range messages {
		receipts, err := p.PutBatch(m)
		if err != nil {
			return nil, err
		}
		all = append(all, receipts...)
	}
	return all, nil
}

func (p *siloProcess) Stop() error { return errors.Join(p.stdin.Close(), p.wait()) }

func (p *siloProcess) Kill() {
	_ = p.cmd.Process.Kill() // it may be gone already
	_ = p.wait()
}

// siloPut stores one message with Put, and several with PutBatch.
func siloPut(ctx context.Context, store *silo.Store, messages ...rocketmq.Message) ([]rocketmq.Receipt, error) {
	var batch []silo.Message
	for _, m := range messages {
		properties := maps.Clone(m.Properties)
		delete(properties, "TAGS")
		delete(properties, "KEYS")
		batch = append(batch, silo.Message{
			Queue: silo.Queue{Topic: m.Topic, ID: m.QueueID}, Body: m.Body,
			Tag: m.Properties["TAGS"], Keys: strings.Fields(m.Properties["KEYS"]), Properties: properties,
			Flag: m.Flag, SysFlag: m.SysFlag, BornTime: time.UnixMilli(m.BornTimestamp), BornHost: m.BornHost,
			ReconsumeTimes: m.ReconsumeTimes, PreparedOffset: silo.LogOffset(m.PreparedOffset),
		})
	}
	stored := make([]silo.Receipt, 1)
	var err error
	if len(batch) == 1 {
		stored[0], err = store.Put(ctx, batch[0])
	} else {
		stored, err = store.PutBatch(ctx, batch)
	}
	if err != nil {
		return nil, err
	}
	var receipts []rocketmq.Receipt
	for _, r := range stored {
		receipts = append(receipts, rocketmq.Receipt{QueueOffset: int64(r.QueueOffset), LogOffset: int64(r.LogOffset)})
	}
	return receipts, nil
}

// A siloReader shows a Silo store as a reader.
type siloReader struct {
	ctx   context.Context
	store *silo.Store
}

func (r siloReader) Put(messages ...rocketmq.Message) ([]rocketmq.Receipt, error) {
	return siloPut(r.ctx, r.store, messages...)
}

func (r siloReader) Queues() ([]rocketmq.Queue, error) {
	var queues []rocketmq.Queue
	for _, q := range r.store.Queues() {
		queues = append(queues, rocketmq.Queue{Topic: q.Queue.Topic, QueueID: q.Queue.ID, Min: int64(q.Min), Max: int64(q.Max)})
	}
	return queues, nil
}

func (r siloReader) Read(topic string, queueID int, tag string) ([]rocketmq.Message, error) {
	queue := silo.Queue{Topic: topic, ID: queueID}
	var opts silo.GetOptions
	if tag != "" {
		opts.Tags = []string{tag}
	}
	var messages []rocketmq.Message
	for span := r.store.Range(queue); span.Min < span.Max; {
		page, err := r.store.Get(r.ctx, queue, span.Min, &opts)
		if err != nil {
			return nil, err
		}
		if page.Next <= span.Min {
			return nil, fmt.Errorf("get of %v at %d made no progress", queue, span.Min)
		}
		messages, span.Min = append(messages, fromSilo(page.Records)...), page.Next
	}
	return messages, nil
}

func (r siloReader) Query(topic, key string) ([]rocketmq.Message, error) {
	records, err := r.store.Query(r.ctx, topic, key, nil)
	return fromSilo(records), err
}

func fromSilo(records []silo.Record) []rocketmq.Message {
	var messages []rocketmq.Message
	for _, r := range records {
		m, receipt := r.Message(), r.Receipt()
		messages = append(messages, rocketmq.Message{
			Topic: r.Queue.Topic, QueueID: r.Queue.ID, Body: r.Body, Properties: r.Properties(),
			Flag: m.Flag, SysFlag: m.SysFlag, BornTimestamp: m.BornTime.UnixMilli(), BornHost: m.BornHost,
			ReconsumeTimes: m.ReconsumeTimes, PreparedOffset: int64(m.PreparedOffset),
			Receipt: rocketmq.Receipt{QueueOffset: int64(r.QueueOffset), LogOffset: int64(r.LogOffset)},
			Size:    receipt.Size, StoreTimestamp: receipt.StoreTime.UnixMilli(), StoreHost: receipt.StoreHost, ID: receipt.ID(),
		})
	}
	return messages
}
