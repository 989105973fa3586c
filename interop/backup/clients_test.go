package backup

import (
	"encoding/json"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// patience is longer than the clients' own deadlines, which give better errors.
const patience = 3 * time.Minute

// clients is one JVM with the Java clients of all brokers. It remembers what they were told.
type clients struct {
	ended chan struct{}

	mu       sync.Mutex
	requests io.Writer
	failures []chan string // by the request's id
}

// request is the twin of BackupDriver.Request.
type request struct {
	ID         int     `json:"id"`
	Op         string  `json:"op"`
	Source     kind    `json:"source"`
	NameServer string  `json:"nameServer"`
	Promise    promise `json:"promise"`
}

// promise is the twin of Restored.Promise. Its times are Unix milliseconds.
type promise struct {
	From         int64 `json:"from"`
	To           int64 `json:"to"`
	TopicDeleted bool  `json:"topicDeleted"`
	HandBack     bool  `json:"handBack"`
}

func startClients(t *testing.T) *clients {
	t.Helper()
	cmd, err := rocketmq.Command(t.Context(), rocketmq.ServerV5, t.TempDir(), nil, "silo.client.BackupDriver")
	must(t, err)
	cmd.Stderr = siloserve.LogOnFailure(t, "the clients")
	requests, replies := siloserve.StartDriver(t, cmd)
	c := &clients{requests: requests, ended: make(chan struct{})}
	go c.readReplies(replies)
	t.Cleanup(func() { <-c.ended }) // the context's end has killed it
	return c
}

func (c *clients) readReplies(replies *json.Decoder) {
	defer close(c.ended)
	for {
		var reply struct {
			ID      int
			Failure string
		}
		if replies.Decode(&reply) != nil {
			return
		}
		c.mu.Lock()
		c.failures[reply.ID] <- reply.Failure
		c.mu.Unlock()
	}
}

// do may be called by several tests at once.
func (c *clients) do(t *testing.T, r request) {
	t.Helper()
	failure := make(chan string, 1)
	c.mu.Lock()
	r.ID, c.failures = len(c.failures), append(c.failures, failure)
	err := json.NewEncoder(c.requests).Encode(r)
	c.mu.Unlock()
	must(t, err)
	select {
	case text := <-failure:
		if text != "" {
			t.Fatalf("%s: %s", r.Op, text)
		}
	case <-c.ended:
		t.Fatalf("%s: the clients' JVM has ended", r.Op)
	case <-time.After(patience):
		t.Fatalf("%s has not ended after %v", r.Op, patience)
	}
}
