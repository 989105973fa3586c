package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/filter"
)

// The console's own kinds of error.
var (
	errSignIn    = errors.New("not signed in")
	errThrottled = errors.New("too many failed sign-ins")
	errForeign   = errors.New("a foreign host or origin")
	errTooLarge  = errors.New("the request is too large")
	errMethod    = errors.New("wrong method")
)

// statuses gives the HTTP status for each kind of error. The first match counts.
var statuses = []struct {
	status int
	title  string
	kinds  []error
}{
	{http.StatusUnauthorized, "Not signed in", []error{errSignIn}},
	{http.StatusForbidden, "This needs TLS", []error{gate.ErrPlainText}},
	{http.StatusForbidden, "Not allowed", []error{core.ErrDenied, errForeign}},
	{http.StatusNotFound, "Not found", []error{fault.ErrNotFound, fault.ErrExpired, core.ErrNoTopic, core.ErrNoGroup, core.ErrNoResult}},
	{http.StatusMethodNotAllowed, "Wrong method", []error{errMethod}},
	{http.StatusConflict, "Not possible now", []error{core.ErrExists, fault.ErrTooLate, fault.ErrReadOnly, core.ErrNotMaster, core.ErrOffline}},
	{http.StatusRequestEntityTooLarge, "Too large", []error{errTooLarge}},
	{http.StatusTooManyRequests, "Too many attempts", []error{errThrottled}},
	{http.StatusBadRequest, "That can't be done", []error{
		fault.ErrInvalid, fault.ErrUnsupported, filter.ErrBad, core.ErrIllegalMessage, core.ErrWrongType, core.ErrBadHandle,
	}},
	{http.StatusServiceUnavailable, "The broker is busy", []error{core.ErrBusy, budget.ErrShort, gate.ErrFull, context.DeadlineExceeded}},
	{http.StatusServiceUnavailable, "The broker is unavailable", []error{core.ErrUnavailable, fault.ErrDiskFull, fault.ErrClosed, context.Canceled}},
}

func statusOf(err error) (status int, title string) {
	for _, row := range statuses {
		for _, kind := range row.kinds {
			if errors.Is(err, kind) {
				return row.status, row.title
			}
		}
	}
	return http.StatusInternalServerError, "Something went wrong"
}

// fail answers with an error: as JSON to the API's callers, and otherwise as a page.
func (r *request) fail(err error) {
	status, title := statusOf(err)
	r.server.logger.Debug("the console refuses a request", "peer", r.peer, "path", r.URL.Path, "status", status, "error", err)
	switch {
	case r.isAPI():
		// A browser would answer the challenge with a dialog, and keep the password beyond a sign-out.
		if status == http.StatusUnauthorized && r.Header.Get("Sec-Fetch-Site") == "" {
			r.w.Header().Set("WWW-Authenticate", `Basic realm="Silo", charset="UTF-8"`)
		}
		err = r.sendJSON(status, map[string]string{"error": err.Error()})
	case status == http.StatusUnauthorized:
		next := ""
		if r.Method == http.MethodGet && r.URL.RequestURI() != "/" {
			next = "?next=" + url.QueryEscape(r.URL.RequestURI())
		}
		err = r.redirect("/sign-in"+next, "")
	default:
		page := struct {
			Status            int
			Title, Text, Link string
		}{status, title, sentence(err), ""}
		if errors.Is(err, gate.ErrPlainText) {
			page.Link = "https://" + r.Host + "/"
		}
		err = r.render(status, "error.html", title, page)
	}
	if err != nil {
		http.Error(r.w, err.Error(), http.StatusInternalServerError)
	}
}
