package console

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/chromedp/cdproto/accessibility"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	st "github.com/silo/silo/internal/test/storetest"
)

// A screen is a size of window and a colour scheme.
type screen struct {
	name, scheme  string
	width, height int64
}

var (
	light  = screen{"light", "light", 1360, 850}
	dark   = screen{"dark", "dark", 1360, 850}
	narrow = screen{"narrow", "light", 375, 740}
)

func (b *tab) look(s screen) {
	b.t.Helper()
	run(b, chromedp.EmulateViewport(s.width, s.height))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: s.scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}})
	st.Must(b.t, err)
}

// inspect requires that the page fits a narrow screen and that its controls have names.
// With -screenshots, it saves pictures of the page under a name.
func (b *tab) inspect(name string) {
	b.t.Helper()
	for _, problem := range b.flaws() {
		b.t.Errorf("%s: %s", b.location(), problem)
	}
	if *screenshots == "" {
		return
	}
	st.Must(b.t, os.MkdirAll(*screenshots, 0o755))
	for _, s := range []screen{narrow, dark, light} {
		b.look(s)
		st.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+s.name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
}

func (b *tab) flaws() (found []string) {
	b.t.Helper()
	for _, s := range []screen{narrow, light} {
		b.look(s)
		if evaluate[bool](b, `() => document.documentElement.scrollWidth > document.documentElement.clientWidth`) {
			found = append(found, "the page is wider than the "+s.name+" screen")
		}
	}
	// These are the names that a screen reader gets.
	tree, err := chromedp.Call(b.ctx, accessibility.GetFullAXTree, accessibility.GetFullAXTreeParams{})
	st.Must(b.t, err)
	plain := func(v *accessibility.Value) string {
		if v == nil {
			return ""
		}
		return strings.Trim(string(v.Value), `" `)
	}
	controls := []string{"link", "button", "textbox", "searchbox", "combobox", "listbox", "checkbox", "radio", "spinbutton", "progressbar", "meter", "DateTime", "DisclosureTriangle"}
	for _, node := range tree.Nodes {
		if !node.Ignored && slices.Contains(controls, plain(node.Role)) && plain(node.Name) == "" {
			element, err := chromedp.Call(b.ctx, dom.GetOuterHTML, dom.GetOuterHTMLParams{BackendNodeID: node.BackendDOMNodeID})
			st.Must(b.t, err)
			found = append(found, "a control has no name: "+element.OuterHTML)
		}
	}
	return found
}
