package console

import (
	"net/http"
	"testing"
	"time"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestAGroupShowsItsLagMembersAndDisagreements(t *testing.T) {
	r := start(t)
	r.fillShop()
	r.join("billing", "gnp.\u202eexe\x1b[0m", "orders", hostile)
	r.open("/groups")
	st.WantEqual(t, "the groups by lag", r.texts("tbody .name"), []string{"archive", "billing", "analytics", "mailer", "shipping"})
	r.follow("Behind")
	r.wantNoText("tbody", "shipping")
	r.follow("billing")
	r.wantText("main", "80 messages behind")
	r.wantText("#subscriptions", "orders (*)", "orders ("+hostile+")")
	r.wantText("#members", hostile, `gnp.\u202eexe\x1b[0m`, "10.0.4.17@billing-5c2a")
	r.inspect("group-hostile")
	r.fill("Filter by client id or address", hostile)
	r.follow("Filter")
	r.wantCount("#members tbody tr", 1)

	r.follow("Offsets in orders")
	st.WantEqual(t, "the lag by queue", r.texts("tbody td:nth-child(2)"), []string{"2", "5", "58", "15"})
	r.follow("Waiting messages of queue 2")
	r.wantText("tbody tr:first-child", "order-1010")
}

func TestCreateChangeAndDeleteAGroup(t *testing.T) {
	r := start(t)
	r.open("/groups/+new")
	r.fill("Name", "no spaces")
	r.click("Ordered")
	st.WantEqual(t, "the status of a bad name", r.follow("Create"), http.StatusBadRequest)
	r.fill("Name", "audit")
	r.follow("Create")
	r.wantText("main", "The group is created", "Ordered")

	r.follow("Settings")
	r.call("editGroup", `{"group": "audit", "maxRetries": 3, "ordered": false}`)
	r.click("Enabled")
	r.follow("Save")
	r.wantText(".heading", "Disabled")
	r.wantNoText(".heading", "Ordered")
	r.follow("Settings")
	st.WantEqual(t, "the retries", r.value("Retries"), "3")
	r.follow("Save")
	r.wantText("main", "Nothing was changed")

	r.call("createTopic", `{"topic": "orders"}`)
	r.putOrders(8)
	r.join("audit", "auditor", "orders", "*")
	r.follow("Delete")
	r.wantText("main", "not yet handled 8 messages", "1 member online")
	r.follow("Delete the group")
	r.wantText("main", "The group audit is deleted", "still online", "No consumer groups yet")
}

func TestAResetShowsAPreviewFirst(t *testing.T) {
	r := start(t, withTopics("orders"))
	r.putOrders(40)
	r.commit("billing", "orders", 10, 8, 2, 5)
	wantOffsets := func(offsets ...string) {
		t.Helper()
		st.WantEqual(t, "the offsets", r.texts("#offsets td:nth-child(4)"), offsets)
	}
	r.open("/groups/billing/reset")
	r.click("The end")
	r.follow("Preview")
	r.wantText("#preview", "skips 15 messages")
	r.follow("Back")
	r.click("The oldest message")
	r.follow("Preview")
	r.wantText("#preview", "repeats 25 messages")
	r.open("/groups/billing/topics/orders")
	wantOffsets("10", "8", "2", "5")

	r.follow("Reset offsets")
	r.click("An offset in one queue")
	r.fill("Offset", "3")
	st.WantEqual(t, "the status without a queue", r.follow("Preview"), http.StatusBadRequest)
	r.fill("Queue", "2")
	r.follow("Preview")
	r.follow("Reset the offsets")
	r.wantText("main", "repeats 0 messages and skips 1 message")
	wantOffsets("10", "8", "3", "5")

	r.follow("Reset offsets")
	r.choose("css:[name=time]", time.Now().Add(-2*time.Hour).Format("2006-01-02T15:04"))
	r.follow("Preview")
	r.follow("Reset the offsets")
	wantOffsets("0", "0", "0", "0")
}
