package goclient

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// offsetDirVariable keeps broadcasting consumers out of the home directory. The
// client reads it before main, so the tests run in a second process.
const offsetDirVariable = "rocketmq.client.localOffsetStoreDir"

func TestMain(m *testing.M) {
	if os.Getenv(offsetDirVariable) != "" {
		rlog.SetLogger(&clientLog)
		os.Exit(m.Run())
	}
	if err := runAgain(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runAgain() error {
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// The tests mostly wait for the client's timers, so more can run than there are cores.
	cmd := exec.Command(os.Args[0], append([]string{"-test.parallel=8"}, os.Args[1:]...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), offsetDirVariable+"="+dir), os.Stdout, os.Stderr
	return cmd.Run()
}

// clientLog has the warnings of all clients: a push consumer reports a refusal nowhere else.
var clientLog warnings

type warnings struct {
	mu    sync.Mutex
	lines []string
}

func (w *warnings) Warning(text string, fields map[string]any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, fmt.Sprint(text, " ", fields[rlog.LogKeyUnderlayError]))
}

func (w *warnings) Error(text string, fields map[string]any) { w.Warning(text, fields) }
func (w *warnings) Fatal(text string, fields map[string]any) { w.Warning(text, fields) }
func (*warnings) Debug(string, map[string]any)               {}
func (*warnings) Info(string, map[string]any)                {}
func (*warnings) Level(string)                               {}
func (*warnings) OutputPath(string) error                    { return nil }

func (w *warnings) has(text string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Contains(strings.Join(w.lines, "\n"), text)
}
