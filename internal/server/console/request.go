package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
)

// request is what a handler works with. It calls the core as r.core.Name(r.ctx, r.from, ...).
type request struct {
	*http.Request
	ctx  context.Context // ends after requestTime, when the client goes, and at Close
	core *core.Core
	from core.Caller // its Session is nil until the request is authenticated

	w      http.ResponseWriter
	server *Server
	conn   *gate.Conn
	peer   netip.AddrPort
	memory claim
}

func (r *request) isAPI() bool { return strings.HasPrefix(r.URL.Path, "/api/") }

// visitor is the [members.Session] of a request. It joins no group, and so gets no events.
type visitor netip.AddrPort

func (v visitor) Addr() netip.AddrPort    { return netip.AddrPort(v) }
func (visitor) Notify(members.Event) bool { return false }

// claim is a request's [core.Memory].
type claim struct {
	ctx    context.Context
	budget *budget.Budget
	bytes  int64
}

func (c *claim) Reserve(bytes int) error {
	wanted := c.budget.Clamp(bytes)
	if wanted <= c.bytes {
		return nil
	}
	c.Release() // a request must not wait for memory while it holds some
	if err := c.budget.Take(c.ctx, wanted); err != nil {
		return err
	}
	c.bytes = wanted
	return nil
}

func (c *claim) Release() {
	c.budget.Add(-c.bytes)
	c.bytes = 0
}

// watchTransfer closes the connection if others need the request's memory, and its
// client is slow to send or read so many bytes.
func (r *request) watchTransfer(bytes int) (done func()) {
	due := time.Now().Add(budget.StallTime * time.Duration(1+bytes/budget.PieceBytes))
	return r.server.config.Memory.Watch(func() {
		if time.Now().After(due) {
			_ = r.conn.Close()
		}
	})
}

// readBody reserves the memory for a body of at most limit bytes, and lets read consume it.
func (r *request) readBody(limit int, read func() error) error {
	tooLarge := fault.New(errTooLarge, "the request is larger than %d bytes, which is the limit", limit)
	size := limit
	if r.ContentLength > int64(limit) {
		return tooLarge
	} else if r.ContentLength >= 0 {
		size = int(r.ContentLength)
	}
	if err := r.memory.Reserve(2 * size); err != nil {
		return err
	}
	defer r.watchTransfer(size)()
	r.Body = http.MaxBytesReader(r.w, r.Body, int64(limit))
	err := read()
	if _, exceeded := errors.AsType[*http.MaxBytesError](err); exceeded {
		return tooLarge
	} else if err != nil {
		return fault.Invalid("the request can't be read: %v", err)
	}
	return nil
}

// parseForm refuses a multipart form, whose files net/http would write to the disk.
func (r *request) parseForm() error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); strings.HasPrefix(kind, "multipart/") {
		return errors.New("a form must be sent as application/x-www-form-urlencoded")
	}
	return r.ParseForm()
}

// text returns a field of the form or the query, without the space around it.
func (r *request) text(name string) string { return strings.TrimSpace(r.Form.Get(name)) }

// number returns a field that holds a whole number from 0, or otherwise if it is empty.
func (r *request) number(name string, otherwise int64) (int64, error) {
	if r.text(name) == "" {
		return otherwise, nil
	}
	return parseNumber(name, r.text(name))
}

func parseNumber(name, text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, fault.Invalid("the field %s is %.40q; give a whole number from 0", name, text)
	}
	return n, nil
}

// millis returns a field that holds a time, in Unix milliseconds, or 0 if it is empty. A
// time without a zone, as a datetime-local input sends it, is in the broker's.
func (r *request) millis(name string) (int64, error) {
	if r.text(name) == "" {
		return 0, nil
	}
	text := strings.Replace(r.text(name), " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly, time.RFC3339} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return at.UnixMilli(), nil
		}
	}
	return 0, fault.Invalid("the field %s is %.40q; give a time such as 2026-01-31 14:30:00", name, r.text(name))
}

// respond sends a whole response.
func (r *request) respond(status int, contentType string, body []byte) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.w.WriteHeader(status)
	_, _ = r.Write(body) // it fails only if the client has gone
}

func (r *request) sendJSON(status int, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		r.respond(status, "application/json", append(body, '\n'))
	}
	return err
}

// Write sends a part of the response, which the client has idleTime to read.
func (r *request) Write(p []byte) (int, error) {
	defer r.watchTransfer(len(p))()
	if err := http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(idleTime)); err != nil {
		return 0, err
	}
	return r.w.Write(p)
}

// download sends what write produces as a file, and gives r.ctx downloadTime for that. An error before
// the first byte is shown as a page. A later one breaks the connection, so that the file does not look whole.
func (r *request) download(filename, contentType string, write func(io.Writer) error) error {
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(r.Context(), downloadTime)
	defer cancel()
	header := r.w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": filename}))
	file := &startedWriter{Writer: r}
	err := write(file)
	if err != nil && file.started {
		r.server.logger.Warn("a download from the console is broken off", "path", r.URL.Path, "error", err)
		panic(http.ErrAbortHandler)
	} else if err != nil {
		header.Del("Content-Disposition")
	}
	return err
}

type startedWriter struct {
	io.Writer
	started bool
}

func (w *startedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.Writer.Write(p)
}
