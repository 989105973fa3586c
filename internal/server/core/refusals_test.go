package core_test

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/transaction"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/test/coretest"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestARefusedRequestCreatesNothing(t *testing.T) {
	c := start(t, "maxMessageSize=1000")
	offset, topics := c.send(message(orders, "m")).LogOffset, c.TopicCount()
	fresh, missing, large := record.Queue{Topic: "new"}, record.Queue{Topic: "none"}, strings.Repeat("x", 1001)
	sending := func(m engine.Message, batch ...engine.Message) func() error {
		return func() error { return st.ErrorOf(c.trySend(creating(core.Send{Message: m, Batch: batch}))) }
	}
	bySQL := pullOf("new", orders, 0)
	bySQL.Filter.Type = "SQL92"
	for name, request := range map[string]func() error{
		"a body too large":               sending(message(fresh, large)),
		"a queue beyond the topic":       sending(message(record.Queue{Topic: fresh.Topic, ID: 9}, "m")),
		"a reserved property":            sending(message(fresh, "m", "INNER_NUM", "1")),
		"a half message without a group": sending(message(fresh, "m", transaction.PropertyPrepared, "true")),
		"a batch with a bad message":     sending(message(fresh, ""), message(fresh, "a"), message(fresh, "b", "INNER_NUM", "1")),
		"a timer too far ahead":          sending(message(fresh, "m", "TIMER_DELAY_SEC", "999999999")),
		"a timer too large":              sending(inAnHour(fresh, large)),
		"a timed batch":                  sending(message(fresh, ""), inAnHour(fresh, "m")),
		"a retry too large":              sending(message(record.Queue{Topic: "%RETRY%new"}, large)),
		"a pull of no topic":             func() error { return c.pull(pullOf("new", missing, 0)).err },
		"a pull with a bad filter":       func() error { return c.pull(bySQL).err },
		"a commit of no topic":           func() error { return c.tryCommit("new", missing, 0) },
		"a commit past the end":          func() error { return c.tryCommit("new", orders, 2) },
		"a retry of no message":          func() error { return c.retry("new", offset+1, soon) },
	} {
		if err := request(); err == nil {
			t.Errorf("%s is accepted", name)
		} else if c.TopicCount() != topics || c.groupCount() != 0 || len(c.Store.Queues()) != 1 {
			t.Fatalf("%s is refused (%v), and leaves a topic, a group or a queue", name, err)
		}
	}
}

// unsafeNames returns names that must not become paths. Those that escape a store in home/a/store stay within home.
func unsafeNames(home string) []string {
	return []string{
		"../stray", "../../stray", "..", ".", "x/stray", home + "/stray", `..\stray`, "stray\x00", "%RETRY%/../../stray", "stray" + strings.Repeat("x", 300),
	}
}

func TestNoNameReachesOutsideTheDirectory(t *testing.T) {
	home := t.TempDir()
	c := startWith(t, coretest.Setup{Dir: filepath.Join(home, "a", "store")})
	offset := c.send(message(orders, "m")).LogOffset
	for _, name := range unsafeNames(home) {
		q := record.Queue{Topic: name}
		for what, err := range map[string]error{
			"a send":                st.ErrorOf(c.trySend(creating(core.Send{Message: message(q, "m")}))),
			"a send of a retry":     c.sendError(message(record.Queue{Topic: record.RetryPrefix + name}, "m")),
			"a pull of the topic":   c.pull(pullOf("g", q, 0)).err,
			"a pull as the group":   c.pull(pullOf(name, orders, 0)).err,
			"creating the topic":    c.updateTopic(name, 1),
			"deleting the topic":    c.DeleteTopic(t.Context(), c.from, name),
			"creating the group":    c.createGroup(name),
			"a commit as the group": c.tryCommit(name, orders, 0),
			"a retry":               c.retry(name, offset, never),
			"a heartbeat":           c.heartbeat(heartbeatOf("c", name, orders.Topic)),
		} {
			if !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, core.ErrNoTopic) {
				t.Errorf("%s with %.20q: got %v", what, name, err)
			}
		}
	}
	st.Must(t, c.Stop())
	st.Must(t, filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, "stray") {
			t.Errorf("%s has been created", path)
		}
		return err
	}))
}
