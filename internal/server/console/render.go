package console

import (
	"bytes"
	"embed"
	"fmt"
	"hash/crc32"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

//go:embed templates static
var files embed.FS

const (
	noticeCookie = "notice"
	htmlType     = "text/html; charset=utf-8"
)

// parseTemplates returns one set, in which a page is named by its file. The names that files define must be unique.
func parseTemplates() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
}

// show answers with a page: the template of that file name, executed with data, inside the layout.
func (r *request) show(name, title string, data any) error {
	return r.render(http.StatusOK, name, title, data)
}

// showFailed is show with the status of an error, for a form that comes back with its problem.
func (r *request) showFailed(cause error, name, title string, data any) error {
	status, _ := statusOf(cause)
	return r.render(status, name, title, data)
}

func (r *request) render(status int, name, title string, data any) error {
	var main, whole bytes.Buffer
	if err := r.server.templates.ExecuteTemplate(&main, name, data); err != nil {
		return err
	}
	section, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	notice, warning, _ := strings.Cut(r.cookie(noticeCookie), "\n")
	layout := map[string]any{"Title": title, "Main": template.HTML(main.String()), "Notice": notice, "Warning": warning}
	if r.from.Session != nil { // a stranger learns nothing about the broker
		layout["Broker"], layout["Account"] = r.core.Config().Name, r.from.Account.Key()
		layout["Sections"], layout["Section"] = sections, "/"+section
	}
	if notice != "" {
		r.setCookie(noticeCookie, "", -time.Second)
	}
	if err := r.server.templates.ExecuteTemplate(&whole, "layout.html", layout); err != nil {
		return err
	}
	r.respond(status, htmlType, revealControls(whole.Bytes()))
	return nil
}

// showPart answers with a template alone, for a script to put into its page.
func (r *request) showPart(name string, data any) error {
	var part bytes.Buffer
	if err := r.server.templates.ExecuteTemplate(&part, name, data); err != nil {
		return err
	}
	r.respond(http.StatusOK, htmlType, revealControls(part.Bytes()))
	return nil
}

// redirect ends an action by sending the browser to a page, which shows the notice once.
// A second line of the notice is shown as a warning.
func (r *request) redirect(target, notice string) error {
	if notice != "" {
		r.setCookie(noticeCookie, notice, time.Minute)
	}
	r.w.Header().Set("Location", target)
	r.respond(http.StatusSeeOther, "text/plain; charset=utf-8", nil)
	return nil
}

// confirmation is the question before a destructive action.
type confirmation struct {
	Title   string   // such as "Delete the topic orders?"
	Effects []string // what will happen, with figures
	Button  string
	Cancel  string // the URL to go back to
}

// confirmed reports whether the user has answered the page of [request.confirm].
func (r *request) confirmed() bool { return r.PostForm.Get("confirmed") == "yes" }

// confirm asks first. Its button posts the same fields to the same URL, and [request.confirmed] is then true.
func (r *request) confirm(question confirmation) error {
	return r.show("confirm.html", question.Title, struct {
		confirmation
		Action string
		Fields url.Values
	}{question, r.URL.RequestURI(), r.PostForm})
}

// outcome is what an action has done to one of its items.
type outcome struct {
	Item, Link string // Link may be ""
	Done       bool
	Text       string // what has happened, or why not
}

// showOutcomes answers an action on many items. back is the URL of their list.
func (r *request) showOutcomes(title, back string, outcomes []outcome) error {
	done := 0
	for _, o := range outcomes {
		if o.Done {
			done++
		}
	}
	return r.show("outcomes.html", title, map[string]any{"Title": title, "Back": back, "Outcomes": outcomes, "Done": done, "Failed": len(outcomes) - done})
}

var staticTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

func serveStatic(r *request) error {
	name := r.PathValue("name")
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		return notFound(r)
	}
	header := r.w.Header()
	if r.conn.Refusal != nil { // the page that explains it needs its style sheet
		header.Set("Connection", "close")
	}
	header.Set("Content-Type", staticTypes[path.Ext(name)])
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, crc32.ChecksumIEEE(content)))
	http.ServeContent(r.w, r.Request, name, time.Time{}, bytes.NewReader(content))
	return nil
}
