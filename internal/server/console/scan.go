package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
)

// This file is what the lists of messages share. The core examines a list in short steps. A page
// shows one step, and static/scan.js asks for further ones until the page is full.

// stepLimit is the most messages that the core returns, or acts on, in one call.
const stepLimit = 1000

// scan is a list of messages, and the data of its page.
type scan struct {
	Kind  string // messages, timers, transactions or dead-letters: it selects the columns and the actions
	Query url.Values
	Tail  bool
	// MayAct is set if the list's action is offered: a send, a recall or a resend.
	MayAct bool
	step   func(core.Paging) (batch, error)

	batch
	// Mistakes has what is wrong with the search, by the name of its field, or else under "".
	Mistakes map[string]string
}

// batch is one step of a scan.
type batch struct {
	Rows []scanRow
	core.Step
	Total   *int64 // of the list without its filters, if that is known
	Skipped int64  // by a live tail that has fallen behind
}

type scanRow struct {
	core.Message
	Selectable    bool
	DelayLevel    int
	Transaction   *core.OpenTransaction
	MaxCheckBacks int
}

func batchOf(result core.SearchResult, selectable bool) batch {
	b := batch{Step: result.Step}
	for _, m := range result.Messages {
		b.Rows = append(b.Rows, scanRow{Message: m, Selectable: selectable})
	}
	return b
}

// newScan returns a scan whose steps get the selection that the URL asks for.
func (r *request) newScan(kind string, step func(core.Selection, core.Paging) (batch, error)) *scan {
	return &scan{Kind: kind, Query: r.URL.Query(), step: func(paging core.Paging) (batch, error) {
		since, sinceErr := r.millis("since")
		until, untilErr := r.millis("until")
		if err := errors.Join(sinceErr, untilErr); err != nil {
			return batch{}, err
		}
		if until != 0 && until%1000 == 0 {
			until += 999 // pages show whole seconds, so a range includes all of its last one
		}
		return step(core.Selection{Key: r.text("key"), ID: r.text("id"), Tag: r.text("tag"), SQL: r.text("sql"), Since: since, Until: until}, paging)
	}}
}

// With returns the URL of the list's start, with some fields changed.
func (s *scan) With(pairs ...any) string { return s.At("", pairs...) }

// At is With for a path below the list's.
func (s *scan) At(path string, pairs ...any) string {
	return linkFrom("/"+s.Kind+path, s.Query, append([]any{"cursor", "", "rows", ""}, pairs...)...)
}

// Has reports whether the URL sets one of some fields.
func (s *scan) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(s.Query.Get(name)) != "" })
}

// Filtered reports whether the URL leaves some of the list out.
func (s *scan) Filtered() bool {
	return s.Has("key", "id", "tag", "sql", "since", "until", "queue", "producers") || s.Kind != "messages" && s.Has("topic")
}

// PageSize is how many rows the script collects.
func (*scan) PageSize() int { return pageSize }

// showScan answers with a page of the list. With the field rows, it answers the script with up to that many.
func (r *request) showScan(s *scan, title string) error {
	rows, err := r.number("rows", 0)
	if err != nil {
		return err
	}
	s.batch, err = s.step(core.Paging{Cursor: r.text("cursor"), Limit: int(min(rows, stepLimit))})
	switch status, _ := statusOf(err); {
	case err == nil && rows > 0:
		return r.showPart("scan", s)
	case err == nil:
		return r.show(s.Kind+".html", title, s)
	case rows > 0, status == http.StatusNotFound && s.Kind == "dead-letters":
		return err
	}
	s.Mistakes = map[string]string{r.fieldToBlame(err): sentence(err)}
	return r.showFailed(err, s.Kind+".html", title, s)
}

// fieldToBlame returns the field of a search that has caused an error, or "".
func (r *request) fieldToBlame(err error) string {
	switch _, badTag := filter.Compile(filter.Tag, r.text("tag")); {
	case errors.Is(err, core.ErrNoTopic):
		return "topic"
	case !errors.Is(err, filter.ErrBad):
		return ""
	case badTag != nil:
		return "tag"
	}
	return "sql"
}

// export sends the whole list as JSON Lines. It fails rather than leave out a message that it can't read.
func (r *request) export(s *scan, name string) error {
	return r.download(name+".jsonl", "application/jsonl", func(file io.Writer) error {
		var lines bytes.Buffer
		encoder := json.NewEncoder(&lines)
		encoder.SetEscapeHTML(false)
		for paging, started := (core.Paging{Limit: stepLimit, Whole: true}), false; ; lines.Reset() {
			b, err := s.step(paging)
			if err == nil && len(b.Problems) > 0 {
				err = fault.New(core.ErrUnavailable, "the export would be incomplete: %s; narrow the search to what can be read", strings.Join(b.Problems, "; "))
			}
			if err != nil && started {
				// A program may keep what it has received of a broken download. `silo put` refuses this line.
				_, _ = fmt.Fprintf(file, "THE EXPORT HAS FAILED HERE: %q\n", err)
				_ = http.NewResponseController(r.w).Flush()
			}
			if err != nil {
				return err
			}
			for _, row := range b.Rows {
				if err := encoder.Encode(row.Message); err != nil {
					return err
				}
			}
			if lines.Len() > 0 || b.Cursor == "" { // the last write also renews the deadline for the response's end
				_, err = file.Write(lines.Bytes())
				started = true
			}
			if paging.Cursor = b.Cursor; err != nil || b.Cursor == "" {
				return err
			}
		}
	})
}
