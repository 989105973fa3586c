// Package mqadmin tests `silo serve` with RocketMQ's own admin tool.
package mqadmin

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

const patience = 90 * time.Second

// jvm is a running AdminDriver.
type jvm struct {
	version  rocketmq.Version
	home     string
	requests *json.Encoder
	answers  *json.Decoder
	kill     func()
	turn     sync.Mutex // held for a call: mqadmin prints to the one standard output
}

func startJVM(t *testing.T, v rocketmq.Version) *jvm {
	home := t.TempDir()
	flags := []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC", "-Dsilo.log=OFF", "-Drocketmq.client.rebalance.waitInterval=500"}
	cmd, err := rocketmq.Command(t.Context(), v, home, flags, "silo.AdminDriver")
	must(t, err)
	cmd.Stderr = os.Stderr
	requests, replies := siloserve.StartDriver(t, cmd)
	return &jvm{version: v, home: home, requests: json.NewEncoder(requests), answers: replies, kill: func() { _ = cmd.Process.Kill() }}
}

// console is an operator's terminal, aimed at one server.
type console struct {
	*testing.T
	*jvm
	server      *siloserve.Server
	dir         string // the server's
	credentials string // as the text of tools.yml, or none
}

func (c console) v5() bool { return c.version == rocketmq.ServerV5 }

// call returns what an operation printed, made tidy.
func (c console) call(op string, args ...string) string {
	c.Helper()
	c.turn.Lock()
	defer c.turn.Unlock()
	defer time.AfterFunc(patience, c.kill).Stop()
	if path := filepath.Join(c.home, "conf", "tools.yml"); c.credentials != "" {
		must(c.T, os.WriteFile(path, []byte(c.credentials), 0o600))
		defer func() { must(c.T, os.Remove(path)) }()
	}
	var printed string
	must(c.T, c.requests.Encode(append([]string{op, c.server.NamesrvAddr}, args...)))
	must(c.T, c.answers.Decode(&printed))
	return tidy(printed)
}

// tidy leaves one space between the words of a line, and drops empty lines and stack traces.
func tidy(printed string) string {
	var lines []string
	for line := range strings.Lines(printed) {
		if words := strings.Fields(line); len(words) > 0 && words[0] != "at" {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return strings.Join(lines, "\n")
}

func (c console) mqadmin(command string) string {
	c.Helper()
	printed := c.call("mqadmin", append(strings.Fields(command), "-n", c.server.NamesrvAddr)...)
	c.Logf("$ mqadmin %s\n%s", command, printed)
	return printed
}

// missing returns the first pattern that matches no whole line. In a pattern, ~ is any text and # a number or itself.
func missing(printed string, patterns []string) (string, bool) {
	wildcards := strings.NewReplacer("~", ".*", "#", `(?:#|-?[0-9.]+)`)
	for _, p := range patterns {
		if !regexp.MustCompile("(?m)^" + wildcards.Replace(regexp.QuoteMeta(p)) + "$").MatchString(printed) {
			return p, true
		}
	}
	return "", false
}

// want runs a command that must succeed and print those lines. mqadmin has no exit status to tell.
func (c console) want(command string, lines ...string) string {
	c.Helper()
	printed := c.mqadmin(command)
	if line, found := missing(printed, lines); found {
		c.Errorf("%s does not print %q", command, line)
	} else if strings.Contains(printed, "Exception:") {
		c.Errorf("%s has failed", command)
	}
	return printed
}

// refused runs a command that must fail for that reason.
func (c console) refused(command, reason string) {
	c.Helper()
	if line, found := missing(c.mqadmin(command), []string{"~" + reason + "~"}); found {
		c.Errorf("%s does not print %q", command, line)
	}
}

// await repeats a command until it prints those lines.
func (c console) await(command string, lines ...string) {
	c.Helper()
	c.until(command+" prints "+strings.Join(lines, ", "), func() bool {
		_, found := missing(c.mqadmin(command), lines)
		return !found
	})
}

func (c console) until(what string, done func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("waited in vain until %s", what)
		}
	}
}

func (c console) lacks(printed, text string) {
	c.Helper()
	if strings.Contains(printed, text) {
		c.Errorf("the output has %q", text)
	}
}

type sent struct{ offsetID, uniqueKey string }

// send puts a message in the topic orders.
func (c console) send(queue, tag, key, body string) sent {
	c.Helper()
	words := strings.Fields(c.call("send", "orders", queue, tag, key, body))
	if len(words) != 3 || words[0] != "SEND_OK" {
		c.Fatalf("send %s: %s", body, words)
	}
	return sent{words[1], words[2]}
}

// consume starts a push consumer of orders, and returns its client id.
func (c console) consume(group, tags, model string) string {
	c.Helper()
	id := c.call("consume", group, "orders", tags, model)
	if !strings.HasSuffix(id, "@"+group) {
		c.Fatalf("start %s: %s", group, id)
	}
	return id
}

// awaitBodies waits until a consumer has had exactly these, in any order.
func (c console) awaitBodies(group string, bodies ...string) {
	c.Helper()
	var got []string
	c.until(group+" has had "+strings.Join(bodies, " "), func() bool {
		got = strings.Fields(c.call("received", group))
		return len(got) >= len(bodies)
	})
	slices.Sort(got)
	slices.Sort(bodies)
	if !slices.Equal(got, bodies) {
		c.Errorf("%s has had %v, want %v", group, got, bodies)
	}
}

// signAs gives mqadmin, and the clients that start later, an account.
func (c *console) signAs(key, secret string) {
	c.credentials = "accessKey: " + key + "\nsecretKey: " + secret + "\n"
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
