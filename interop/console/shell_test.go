package console

import (
	"net/http"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestSignInLeadsToThePageThatWasAskedFor(t *testing.T) {
	r := start(t, withAccounts, withTopics("orders"))
	r.open("/topics/orders")
	r.fill("Account", hostile)
	r.fill("Password", "wrong")
	st.WantEqual(t, "the status", r.follow("Sign in"), http.StatusUnauthorized)
	st.WantEqual(t, "the name", r.value("Account"), hostile)
	r.inspect("sign-in")

	r.fill("Account", "operator")
	r.fill("Password", "operator-secret")
	r.navigate(func() { r.press(kb.Enter) })
	r.wantText("h1", "orders")

	r.follow("Sign out")
	r.wantText("main", "You have signed out")
	r.open("/topics/orders")
	r.wantText("h1", "Sign in")
}

func TestAnAccountSeesAndIsOfferedOnlyWhatItMay(t *testing.T) {
	r := start(t, withAccounts)
	r.fillShop()
	r.signIn("reader")
	r.wantText("main", "may not see the broker's health", "None of your groups is behind")
	r.inspect("overview-denied")

	for path, name := range map[string]string{"/topics": "orders", "/groups": "shipping", "/topics/orders": "shipping", "/groups/shipping": "orders"} {
		r.open(path)
		r.wantText("tbody", name)
		for _, hidden := range []string{"payments", "billing", "Create", "Settings", "Delete", "Reset offsets", "Send a message"} {
			r.wantNoText("main", hidden)
		}
	}
	for _, path := range []string{"/topics/+new", "/topics/orders/delete", "/groups/shipping/reset", "/groups/billing", "/topics/payments"} {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusForbidden)
	}
	r.wantText("main", "Not allowed", "payments")
	r.inspect("error-403")
}

func TestEmptyAndMissingPages(t *testing.T) {
	r := start(t)
	r.open("/topics")
	r.wantText(".empty", "No topics yet")
	r.inspect("topics-empty")
	r.follow("Groups")
	r.wantText(".empty", "No consumer groups yet")
	for _, path := range []string{"/missing", "/groups/missing", "/topics/missing"} {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusNotFound)
		r.wantText("main", "Not found", "missing")
	}
	r.inspect("error-404")
}

func TestTheKeyboardIsEnough(t *testing.T) {
	r := start(t)
	r.open("/topics")
	r.press(kb.Tab)
	r.wantText(":focus-visible", "Skip to content")
	r.press(kb.Enter + kb.Tab)
	r.wantCount("main :focus-visible", 1)
	r.tabTo("Create a topic")
	r.navigate(func() { r.press(kb.Enter) })
	r.tabTo("Name")
	r.navigate(func() { r.press("typed" + kb.Enter) })
	r.wantText("h1", "typed")
	r.press("/")
	r.wantCount("[role=search] input:focus", 1)
}

func TestFormsWorkWithoutScript(t *testing.T) {
	r := start(t, withTopics("orders"))
	_, err := chromedp.Call(r.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	st.Must(t, err)
	r.open("/topics/orders")
	r.wantNoText("body", "Pause updates")
	r.follow("Delete")
	r.follow("Delete the topic")
	r.wantText("main", "The topic orders is deleted", "No topics yet")
}

func TestTheThemeFollowsTheSystemUntilItIsChosen(t *testing.T) {
	r := start(t)
	background := func() string { return evaluate[string](r.tab, `() => getComputedStyle(document.body).backgroundColor`) }
	r.open("/topics")
	bright := background()
	r.look(dark)
	r.wantText("#theme", "Light theme")
	dim := background()
	if dim == bright {
		t.Fatalf("both themes have the background %s", dim)
	}
	r.look(light)
	r.click("Dark theme")
	r.follow("Groups")
	st.WantEqual(t, "the background of the next page", background(), dim)
}
