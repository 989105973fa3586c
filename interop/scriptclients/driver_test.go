//go:build linux

package scriptclients

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

// stepTimeout is longer than the steps' own deadlines, which give better errors.
const stepTimeout = 2 * time.Minute

// client is an installed client library.
type client struct {
	// interpreter is the command that runs a script under the guard, which keeps it on 127.0.0.1.
	interpreter []string
	driver      string
	env         []string
	// logFile is where the library logs, below its home directory.
	logFile string
	// fifoRetryPolicy is the kind of groupRetryPolicy with which it retries an ordered message.
	fifoRetryPolicy string
}

func installPython(t *testing.T) client {
	dir := t.TempDir()
	install(t, "python3 and pip", "python3", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:",
		"--no-deps", "--no-compile", "--target", dir, "--requirement", "testdata/python/requirements.txt")
	return client{
		interpreter:     []string{"python3", "testdata/python/loopback.py"},
		driver:          "testdata/python/driver.py",
		env:             []string{"PYTHONPATH=" + dir, "PYTHONOPTIMIZE="},
		logFile:         "logs/rocketmq_python/rocketmq_client.log",
		fifoRetryPolicy: listedDelays,
	}
}

func installNode(t *testing.T) client {
	dir := t.TempDir()
	for _, name := range []string{"package.json", "package-lock.json"} {
		st.WriteFile(t, filepath.Join(dir, name), readFile(t, "testdata/nodejs/"+name))
	}
	install(t, "Node.js and npm", "npm", "ci", "--prefix", dir, "--ignore-scripts", "--prefer-offline",
		"--no-audit", "--no-fund", "--no-update-notifier", "--logs-max=0")
	return client{
		interpreter:     []string{"node", "--require", "./testdata/nodejs/loopback.js"},
		driver:          "testdata/nodejs/driver.js",
		env:             []string{"NODE_PATH=" + filepath.Join(dir, "node_modules")},
		logFile:         "logs/rocketmq/rocketmq_client_nodejs.log",
		fifoRetryPolicy: exponentialDelays,
	}
}

func install(t *testing.T, needs, program string, args ...string) {
	if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("install the client, which takes %s: %v\n%s", needs, err, out)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	st.Must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// command gives the library a home of its own for its logs, and no proxy to dial.
func (c client) command(ctx context.Context, script, home string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.interpreter[0], slices.Concat(c.interpreter[1:], []string{script})...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.Contains(strings.ToLower(v), "_proxy=") })
	cmd.Env = slices.Concat(inherited, c.env, []string{"HOME=" + home})
	return cmd
}

// run runs a script to its end, and returns all that it printed.
func (c client) run(t *testing.T, name, text string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	home := t.TempDir()
	st.WriteFile(t, filepath.Join(home, name), text)
	out, err := c.command(ctx, filepath.Join(home, name), home).CombinedOutput()
	return string(out), err
}

// driver is a process that runs steps, any number at a time.
type driver struct {
	// kill sends SIGKILL, and waits for the end of the process.
	kill  func()
	ended chan struct{}

	mu       sync.Mutex
	requests io.Writer
	results  []chan string // by the request's id; a result is an error's text, or empty
}

func (c client) start(t *testing.T) *driver {
	ctx, cancel := context.WithCancel(context.Background())
	home, stderr := t.TempDir(), new(bytes.Buffer)
	cmd := c.command(ctx, c.driver, home)
	cmd.Stderr = stderr
	stdin, err := cmd.StdinPipe()
	st.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	st.Must(t, err)
	d := &driver{requests: stdin, ended: make(chan struct{})}
	d.kill = func() {
		cancel()
		<-d.ended
	}
	st.Must(t, cmd.Start())
	go func() {
		defer close(d.ended)
		err := d.readResults(stdout)
		if ctx.Err() == nil {
			t.Errorf("the driver has ended early: %v", err)
		}
		cancel()
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		d.kill()
		if t.Failed() {
			log, err := os.ReadFile(filepath.Join(home, c.logFile))
			t.Logf("the end of the driver's output:\n%s\nthe end of the client's log (error: %v):\n%s", tail(stderr.Bytes()), err, tail(log))
		}
	})
	return d
}

func (d *driver) readResults(stdout io.Reader) error {
	for lines := json.NewDecoder(stdout); ; {
		var result struct {
			ID    int
			Error string
		}
		if err := lines.Decode(&result); err != nil {
			return err
		}
		d.mu.Lock()
		d.results[result.ID] <- result.Error
		d.mu.Unlock()
	}
}

// do runs a step on the broker at an address, with the topic and the group of that name.
func (d *driver) do(step, address, name string, args ...any) error {
	result := make(chan string, 1)
	d.mu.Lock()
	request := map[string]any{"id": len(d.results), "step": step, "address": address, "name": name, "args": append([]any{}, args...)}
	d.results = append(d.results, result)
	err := json.NewEncoder(d.requests).Encode(request)
	d.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case text := <-result:
		if text != "" {
			return fmt.Errorf("step %s: %s", step, text)
		}
		return nil
	case <-d.ended:
		return fmt.Errorf("step %s: the driver has ended", step)
	case <-time.After(stepTimeout + *hold):
		return fmt.Errorf("step %s did not end", step)
	}
}

func tail(log []byte) []byte { return log[max(0, len(log)-4<<10):] }
