package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	st "github.com/silo/silo/internal/test/storetest"
)

// A tab is one test's window, with cookies of its own. It fails the test on a script error, a
// violation of the content security policy, a JavaScript dialog, or a request to another origin.
type tab struct {
	t      *testing.T
	ctx    context.Context
	origin string

	mu       sync.Mutex
	problems []string
}

func newTab(t *testing.T, origin string) *tab {
	t.Helper()
	b := &tab{t: t, origin: origin}
	var closeTab context.CancelFunc
	b.ctx, closeTab = chromedp.NewContext(browser, chromedp.WithNewBrowserContext(), chromedp.WithListener(b.watch))
	t.Cleanup(func() {
		closeTab()
		for _, problem := range b.takeProblems() {
			t.Error(problem)
		}
	})
	st.Must(t, chromedp.Do(b.ctx)) // without a timeout, which would end the tab
	b.look(light)
	return b
}

// watch runs on the goroutine that reads the browser's messages, so it must not wait for a command.
func (b *tab) watch(event any) {
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.report("a script failed: %v", &chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails})
	case *log.EventEntryAdded:
		// The browser also logs each error status. For pages and calls, those are the test's to judge.
		judged := e.Entry.Source == log.EntrySourceNetwork
		if e.Entry.Level == log.EntryLevelError && !judged {
			b.report("the browser logged an error: %s", e.Entry.Text)
		}
	case *network.EventResponseReceived:
		if e.Response.Status >= 400 && e.Type != network.ResourceTypeDocument && e.Type != network.ResourceTypeFetch {
			b.report("%s has status %d", e.Response.URL, e.Response.Status)
		}
	case *network.EventRequestWillBeSent:
		if url := e.Request.URL; !strings.HasPrefix(url, b.origin+"/") && !strings.HasPrefix(url, "data:") {
			b.report("a request went to another origin: %s", url)
		}
	case *page.EventJavascriptDialogOpening:
		b.report("a dialog opened: %s %q", e.Type, e.Message)
		go func() { _, _ = chromedp.Call(b.ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{}) }()
	}
}

func (b *tab) report(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.problems = append(b.problems, fmt.Sprintf(format, args...))
}

func (b *tab) takeProblems() (problems []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	problems, b.problems = b.problems, nil
	return problems
}

func try[T any](b *tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, st.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := try(b, action)
	st.Must(b.t, err)
	return result
}

// script returns an expression that calls a JavaScript function with arguments.
func script(function string, args ...any) string {
	list, _ := json.Marshal(append([]any{}, args...))
	return fmt.Sprintf("(%s)(...%s)", function, list)
}

// evaluate returns what a JavaScript function returns on the page.
func evaluate[T any](b *tab, function string, args ...any) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](script(function, args...), chromedp.EvalAwaitPromise))
}

// waitFor waits until a JavaScript function returns something true, also across navigations.
func (b *tab) waitFor(what, function string, args ...any) {
	b.t.Helper()
	for deadline := time.Now().Add(st.Patience); ; time.Sleep(10 * time.Millisecond) {
		holds, err := try(b, chromedp.Evaluate[bool]("!!"+script(function, args...)))
		if holds {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("waited in vain for %s (last error: %v). %s shows:\n%.4000s", what, err, b.location(), b.text("body"))
		}
	}
}

// open goes to a path of the console, and returns the status.
func (b *tab) open(path string) int {
	b.t.Helper()
	return int(run(b, chromedp.NavigateResponse(b.origin+path)).Status)
}

// location returns the path and query of the page.
func (b *tab) location() string {
	b.t.Helper()
	return evaluate[string](b, `() => location.pathname + location.search`)
}

// findControl is a JavaScript function. It returns the last visible link, button or field with
// a label or text, which is a form's own button rather than a link that leads to the form.
// A name that starts with "css:" is a selector, and finds the first match.
const findControl = `name => {
	const visible = selector => [...document.querySelectorAll(selector)].filter(e => e.checkVisibility());
	if (name.startsWith("css:")) return visible(name.slice(4))[0];
	const own = label => [...label.childNodes].map(n => n.matches?.("select, textarea, small") ? "" : n.textContent).join("");
	const names = e => [e.ariaLabel, ...(e.labels?.length ? [...e.labels].map(own) : [e.textContent])];
	return visible("a, button, input, select, textarea, summary").findLast(e => names(e).some(n => n?.trim() === name));
}`

// onControl waits for a control that is enabled, and calls a JavaScript function with it and the arguments.
func onControl[T any](b *tab, name, function string, args ...any) T {
	b.t.Helper()
	b.waitFor(fmt.Sprintf("the control %q", name), `name => { const e = (`+findControl+`)(name); return e && !e.disabled; }`, name)
	return evaluate[T](b, `(name, ...args) => (`+function+`)((`+findControl+`)(name), ...args)`, append([]any{name}, args...)...)
}

// click clicks a control with the mouse. [findControl] says what its name is.
func (b *tab) click(name string) {
	b.t.Helper()
	at := onControl[[2]float64](b, name, `e => {
		e.scrollIntoView({block: "center", inline: "center", behavior: "instant"});
		const box = e.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	}`)
	run(b, chromedp.MouseClickXY(at[0], at[1]))
}

// navigate does what leads to another page, and returns that page's status once it has loaded.
func (b *tab) navigate(act func()) int {
	b.t.Helper()
	evaluate[bool](b, `() => document.left = true`)
	act()
	b.waitFor("the next page", `() => !document.left && document.readyState === "complete"`)
	return evaluate[int](b, `() => performance.getEntriesByType("navigation")[0].responseStatus`)
}

// follow clicks a link or a form's button, and returns the next page's status.
func (b *tab) follow(name string) int {
	b.t.Helper()
	return b.navigate(func() { b.click(name) })
}

// fill replaces the text of a field, and leaves the focus in it.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	onControl[bool](b, name, `e => { e.focus(); e.value = ""; return true; }`)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	st.Must(b.t, err)
}

// choose sets a control that takes no plain typing: a list, by an option's text or value, or a date.
func (b *tab) choose(name, value string) {
	b.t.Helper()
	if !onControl[bool](b, name, `(e, value) => {
		e.value = [...e.options ?? []].find(o => o.text === value)?.value ?? value;
		e.dispatchEvent(new Event("change", {bubbles: true}));
		return e.options ? e.selectedIndex >= 0 : e.value !== "";
	}`, value) {
		b.t.Fatalf("%q does not take %q", name, value)
	}
}

// value returns what a field holds.
func (b *tab) value(name string) string {
	b.t.Helper()
	return onControl[string](b, name, `e => e.value`)
}

// press types keys, such as kb.Tab and kb.Enter.
func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

// tabTo presses the Tab key until a control has the focus.
func (b *tab) tabTo(name string) {
	b.t.Helper()
	for range 200 {
		if onControl[bool](b, name, `e => e === document.activeElement`) {
			return
		}
		b.press("\t")
	}
	b.t.Fatalf("the Tab key does not reach %q", name)
}

// texts returns the text of each element that a selector matches.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, `selector => [...document.querySelectorAll(selector)].map(e => e.innerText.trim())`, selector)
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(b.texts(selector), "\n")
}

// wantText waits until each text is shown in an element that the selector matches.
func (b *tab) wantText(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitFor(fmt.Sprintf("%q in %s", text, selector),
			`(selector, text) => [...document.querySelectorAll(selector)].some(e => e.checkVisibility() && e.innerText.includes(text))`, selector, text)
	}
}

// wantNoText requires that the text is not shown now.
func (b *tab) wantNoText(selector, text string) {
	b.t.Helper()
	if shown := b.text(selector); strings.Contains(shown, text) {
		b.t.Fatalf("%s has %q in %s:\n%.4000s", b.location(), text, selector, shown)
	}
}

// wantCount waits until a selector matches n elements.
func (b *tab) wantCount(selector string, n int) {
	b.t.Helper()
	b.waitFor(fmt.Sprintf("%d of %s", n, selector), `(selector, n) => document.querySelectorAll(selector).length === n`, selector, n)
}

// download clicks a control, and returns the file that the browser saves.
func (b *tab) download(name string) []byte {
	b.t.Helper()
	dir := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID, DownloadPath: dir,
	})
	st.Must(b.t, err)
	b.click(name)
	var saved []byte
	st.Eventually(b.t, "the download of "+name, func() bool {
		// An unfinished file is hidden or ends in .crdownload, and its final name may exist beside it.
		files, _ := os.ReadDir(dir)
		if len(files) != 1 || files[0].Name()[0] == '.' || filepath.Ext(files[0].Name()) == ".crdownload" {
			return false
		}
		saved, err = os.ReadFile(filepath.Join(dir, files[0].Name()))
		return err == nil
	})
	return saved
}
