package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

// call runs an operation of the JSON API, as somebody else might while a page is open.
func (r *rig) call(operation, request string) {
	r.t.Helper()
	response, err := http.Post(r.origin+"/api/"+operation, "application/json", strings.NewReader(request))
	st.Must(r.t, err)
	st.Must(r.t, response.Body.Close())
	st.WantEqual(r.t, "the status of "+operation, response.StatusCode, http.StatusOK)
}

func TestTopicsArePagedSortedAndFiltered(t *testing.T) {
	topics := []string{"orders"}
	for i := range 60 {
		topics = append(topics, fmt.Sprintf("events-%02d", i))
	}
	r := start(t, withTopics(topics...))
	r.putOrders(8)
	r.open("/topics")
	r.wantCount("tbody tr", 50)
	r.follow("Next")
	r.wantText(".pager", "51–61 of 61")
	r.follow("css:th a[href*=messages]")
	r.wantText("tbody tr:first-child", "orders")
	r.wantText("th[aria-sort=descending]", "Messages")

	r.fill("Filter topics by name", "EVENTS-1")
	r.follow("Filter")
	r.wantCount("tbody tr", 10)
	st.WantEqual(t, "the URL", r.location(), "/topics?order=desc&sort=messages&q=EVENTS-1")
	r.fill("Filter topics by name", hostile)
	r.follow("Filter")
	r.wantText(".empty", hostile)
	st.WantEqual(t, "the filter", r.value("Filter topics by name"), hostile)
	r.follow("Clear the filter")
	r.follow("With internal topics")
	r.fill("Filter topics by name", "TBW")
	r.follow("Filter")
	r.wantText("tbody", "TBW102", "System")
}

func TestCreateAndChangeATopic(t *testing.T) {
	r := start(t)
	r.open("/topics/+new")
	r.fill("Name", hostile)
	r.fill("Queues", "2")
	r.choose("Message type", "FIFO")
	st.WantEqual(t, "the status of a bad name", r.follow("Create"), http.StatusBadRequest)
	r.wantCount("[role=alert]", 1)
	r.inspect("topic-new-refused")
	r.fill("Name", "refunds|eu%2F")
	r.follow("Create")
	r.wantText("main", "The topic is created", "refunds|eu%2F", "FIFO")
	r.wantCount("#queues tbody tr", 2)

	r.follow("Settings")
	r.call("editTopic", `{"topic": "refunds|eu%2F", "readQueues": 6, "readable": false, "messageType": "NORMAL"}`)
	r.click("Producers may send")
	r.fill("Write queues", "7")
	r.follow("Save")
	r.wantText(".heading", "No sends", "No reads", "NORMAL")
	r.wantText(".tiles", "6\nto read, and 7 to write")
	r.wantText(".notice.warn", "more write queues than read queues")
}

func TestHidingOrDeletingMessagesAsksFirst(t *testing.T) {
	r := start(t)
	r.fillShop()
	r.open("/topics/orders")
	r.wantText("#consumers", "archive", "billing", "shipping")
	r.follow("Settings")
	r.fill("Read queues", "3")
	r.follow("Save")
	r.wantText("main", "hold 60 messages")
	r.follow("Save anyway")
	r.wantText("#queues tr:last-child", "No reads")

	r.follow("Delete")
	r.wantText("main", "240 messages in 4 queues", "3 consumer groups")
	r.follow("Cancel")
	r.wantText(".tiles", "240")
	r.follow("Delete")
	r.follow("Delete the topic")
	r.wantText("main", "The topic orders is deleted")
	r.wantNoText("tbody", "orders")
}
