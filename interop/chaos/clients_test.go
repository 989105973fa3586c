//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/interop/rocketmq"
)

// clientLogging has times, to compare with the servers' logs, and no stack traces, of which each fault would make thousands.
const clientLogging = `<configuration>
  <appender name="stderr" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%d{HH:mm:ss.SSS} %level %msg %ex{0}%n</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="stderr"/></root>
</configuration>
`

// A place is where a message is in the topic.
type place struct {
	Queue  int
	Offset int64
}

// An event is a line from the JVM. See ChaosDriver.java.
type event struct {
	Kind   string // acknowledged, failed, read or stopped
	Client int
	Serial int64
	// SentMillis is when the send began, by the wall clock.
	SentMillis int64
	place
}

// A claim is what the clients were told about one place.
type claim struct {
	serial       int64
	acknowledged bool
	readers      uint // a bit for each client
}

// clients is the JVM with the producers and consumers, and all that they were told.
// Each client is one producer and one consumer, which is alone in its group.
type clients struct {
	count int
	input io.Writer

	mu     sync.Mutex
	claims map[place]claim
	events map[string]int // by kind
	// When the newest message was sent that each client has had acknowledged, and has read.
	newestAcknowledged, newestRead []time.Time
}

// startClients starts one client that knows all name servers, and one for each name server
// alone. In a partition, some thus stay with the old master while others use the new one.
func startClients(c *cluster) *clients {
	nameServers := addrsAt(hostsOf(c.brokers...), namesrvPort)
	lists := append([]string{strings.Join(nameServers, ";")}, nameServers...)
	home := filepath.Join(c.dir, "jvm")
	must(c.t, os.Mkdir(home, 0o755))
	logging := filepath.Join(home, "logback.xml")
	must(c.t, os.WriteFile(logging, []byte(clientLogging), 0o644))
	flags := []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Drmq.logback.configurationFile=" + logging}
	cmd, err := rocketmq.Command(context.Background(), rocketmq.ServerV5, home, flags, "silo.client.ChaosDriver", append([]string{topic}, lists...)...)
	must(c.t, err)
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	must(c.t, errors.Join(inErr, outErr))
	c.startProcess(c.clientHost, "clients", func() *exec.Cmd { return cmd })

	all := &clients{
		count: len(lists), input: input, claims: map[place]claim{}, events: map[string]int{},
		newestAcknowledged: make([]time.Time, len(lists)), newestRead: make([]time.Time, len(lists)),
	}
	go func() {
		for lines := json.NewDecoder(output); ; {
			var e event
			if err := lines.Decode(&e); err != nil {
				c.fail(fmt.Errorf("read from the clients: %w", err))
				return
			}
			if err := all.record(e); err != nil {
				c.fail(err)
			}
		}
	}()
	return all
}

func (c *clients) record(e event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events[e.Kind]++
	known, found := c.claims[e.place]
	var newest *time.Time
	switch e.Kind {
	case "acknowledged":
		known.acknowledged, newest = true, &c.newestAcknowledged[e.Client]
	case "read":
		known.readers, newest = known.readers|1<<e.Client, &c.newestRead[e.Client]
	default:
		return nil
	}
	if found && known.serial != e.Serial {
		return fmt.Errorf("two messages are at one place: first %+v, and then %+v", c.claims[e.place], e)
	}
	known.serial = e.Serial
	c.claims[e.place] = known
	if sent := time.UnixMilli(e.SentMillis); sent.After(*newest) {
		*newest = sent
	}
	return nil
}

// anySends returns nil once a send that began after a time is acknowledged.
func (c *clients) anySends(since time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.newestAcknowledged, since.Before) {
		return errors.New("no new send is acknowledged")
	}
	return nil
}

// allSend is like anySends, for each producer.
func (c *clients) allSend(since time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for client, sent := range c.newestAcknowledged {
		if !sent.After(since) {
			return fmt.Errorf("the newest acknowledged message of producer %d was sent at %s", client, sent.Format(timeLayout))
		}
	}
	return nil
}

// anyReads returns nil once some consumer has a message that was sent after a time.
func (c *clients) anyReads(since time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.newestRead, since.Before) {
		return errors.New("no new message is read")
	}
	return nil
}

// stopSending returns once the last sends have had time for their outcomes.
func (c *clients) stopSending(cl *cluster) {
	_, err := fmt.Fprintln(c.input, "stop")
	must(cl.t, err)
	cl.await("the last sends", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.events["stopped"] == 0 {
			return errors.New("the producers have not stopped")
		}
		return nil
	})
}

// consumedAll returns nil if each consumer has read each acknowledged message.
func (c *clients) consumedAll() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var unread []string
	for at, known := range c.claims {
		if known.acknowledged && known.readers != 1<<c.count-1 {
			unread = append(unread, fmt.Sprintf("%+v was read by the clients %0*b", at, c.count, known.readers))
		}
	}
	if len(unread) > 0 {
		return fmt.Errorf("%d acknowledged messages were not read by all; for example, %s", len(unread), unread[0])
	}
	return nil
}

func (c *clients) summary() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprintf("%d sends acknowledged, %d failed, %d messages read by %d consumers",
		c.events["acknowledged"], c.events["failed"], c.events["read"], c.count)
}
