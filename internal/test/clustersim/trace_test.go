package clustersim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/silo/silo/internal/test/simfs"
)

// A trace is what the faults, the clients and the servers' logs have said, in order. Few traces are
// ever read, so a line is formatted only then.
type trace struct {
	began time.Time

	mu    sync.Mutex
	lines []line
	ended bool
}

type line struct {
	at          time.Duration
	who, format string
	args        []any
}

func (t *trace) add(who, format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		t.lines = append(t.lines, line{time.Since(t.began), who, format, args})
	}
}

// end keeps the shutdown after a failure out of the trace.
func (t *trace) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
}

// text returns the last lines, or all of them for 0.
func (t *trace) text(last int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := t.lines
	if last > 0 {
		lines = lines[max(len(lines)-last, 0):]
	}
	var text strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&text, "%9.4f %-6s %s\n", l.at.Seconds(), l.who, fmt.Sprintf(l.format, l.args...))
	}
	return text.String()
}

// logHandler puts a process's log into the trace, for as long as the process lives.
type logHandler struct {
	process *process
	attrs   []slog.Attr
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && h.process.alive()
}

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	attrs, n := slices.Clone(h.attrs), h.process.node
	for attr := range r.Attrs {
		attrs = append(attrs, attr)
	}
	n.world.trace.add(n.name, "%v %s %v", r.Level, r.Message, attrs)
	n.world.observe(n, r.Message, attrs)
	n.springTraps(simfs.Call{Op: opLog, Path: r.Message})
	return nil
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.process, slices.Concat(h.attrs, attrs)}
}

func (h logHandler) WithGroup(string) slog.Handler { return h }
