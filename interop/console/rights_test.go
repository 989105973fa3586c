package console

import (
	"net/http"
	"testing"

	"github.com/silo/silo"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestAnAccountSeesAndChangesOnlyTheMessagesThatItMay(t *testing.T) {
	r := start(t, withAccounts)
	s := r.fillShop()
	r.signIn("reader")
	for _, path := range []string{
		"/messages?topic=uploads", "/messages?topic=uploads&tail=true", "/messages/export?topic=uploads",
		pageOf(s.hostile), pageOf(s.hostile) + "/body", "/timers?topic=uploads", "/timers/export?topic=uploads", "/transactions?topic=uploads",
		"/dead-letters?group=billing", "/dead-letters/export?group=billing",
	} {
		st.WantEqual(t, "the status of "+path, r.open(path), http.StatusForbidden)
		r.wantNoText("main", hostile)
	}
	r.open("/messages?q=" + s.hostile.ID())
	r.wantText("main", "No message was found")
	r.open("/messages?q=order-1001")
	r.wantOrders(1001) // and not its payment
	r.open(pageOf(s.order))
	st.WantEqual(t, "the groups of a message", r.texts("#fates .name"), []string{"shipping"})
	r.open("/transactions")
	r.wantOrders(1240, 1241)
	r.open("/dead-letters")
	r.wantText("main", "No dead letters")

	r.open("/timers")
	r.wantOrders(1237, 1238, 1239)
	r.wantCount("[name=picked], [data-picks]", 0)
	r.open("/messages?topic=orders")
	r.wantNoText("main", "Send a message")
	st.WantEqual(t, "the status of the form that sends", r.open("/messages/send?topic=orders"), http.StatusForbidden)
}

func TestAnAccountThatMayOnlySendIsToldThatItHas(t *testing.T) {
	r := start(t, withAccounts, withTopics("orders:1"))
	r.signIn("sender")
	r.open("/messages/send?topic=orders")
	r.fill("Body", "m")
	st.WantEqual(t, "the status", r.follow("Send"), http.StatusOK)
	r.wantText("main", "The message is sent, with the id "+st.ReadQueue(t, r.store, silo.Queue{Topic: "orders"})[0].Property("UNIQ_KEY"))
}

func TestAResendTakesTheRightsOfWhoeverConfirmsIt(t *testing.T) {
	r := start(t, withAccounts)
	r.fillShop()
	r.signIn("operator")
	r.open("/dead-letters?group=billing")
	r.follow("Resend all")
	evaluate[bool](r.tab, `async () => (await fetch("/sign-in", {method: "POST", body: new URLSearchParams({name: "reader", password: "reader-secret"})})).ok`)
	st.WantEqual(t, "the status", r.follow("Resend"), http.StatusForbidden)
	st.WantEqual(t, "the retries", r.store.Range(silo.Queue{Topic: "%RETRY%billing"}).Max, 0)
}

func TestALiveTailEndsWithItsSession(t *testing.T) {
	r := start(t, withAccounts, withTopics("orders"))
	r.signIn("reader")
	r.open("/messages?topic=orders&tail=true")
	evaluate[bool](r.tab, `async () => (await fetch("/sign-out", {method: "POST"})).ok`)
	r.putOrders(1)
	r.wantText(scanStatus, "The session has ended")
	r.wantCount(scanRows, 0)
}
