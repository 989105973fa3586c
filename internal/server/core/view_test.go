package core_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/test/coretest"
	"github.com/silo/silo/internal/test/simfs"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/vfs"
)

func (c *client) topicNames(l core.TopicListing) string {
	c.t.Helper()
	page := resultOf(c, c.ListTopics, l)
	var names []string
	for _, t := range page.Items {
		names = append(names, t.Name)
	}
	return fmt.Sprintf("%s of %d", strings.Join(names, " "), page.Total)
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	c := startWith(t, coretest.Setup{Topics: []string{"Payments", "audit", "refunds"}})
	c.send(message(record.Queue{Topic: "refunds", ID: 3}, "m"))
	for want, l := range map[string]core.Listing{
		"Payments audit orders refunds of 4": {},
		"audit orders of 4":                  {Offset: 1, Limit: 2},
		" of 4":                              {Offset: 9},
		"refunds Payments audit of 4":        {Sort: "messages", Desc: true, Limit: 3},
		"Payments of 1":                      {Filter: " pAY"},
	} {
		st.WantEqual(t, fmt.Sprint(l), c.topicNames(core.TopicListing{Listing: l}), want)
	}
	st.WantEqual(t, "a system topic", c.topicNames(core.TopicListing{Listing: core.Listing{Filter: "TBW"}, All: true}), "TBW102 of 1")
	st.WantError(t, errorOf(c, c.ListTopics, core.TopicListing{Listing: core.Listing{Sort: "size"}}), fault.ErrInvalid, "messages, putRate")
	st.WantError(t, errorOf(c, c.ListTopics, core.TopicListing{Listing: core.Listing{Limit: 1001}}), fault.ErrInvalid, "1000")

	queue := resultOf(c, c.ListQueues, core.QueueListing{Topic: "refunds", Listing: core.Listing{Sort: "messages", Desc: true}}).Items[0]
	if queue.ID != 3 || queue.Max != 1 || queue.FirstMillis == 0 || queue.LastMillis != queue.FirstMillis {
		t.Errorf("the fullest queue is %+v", queue)
	}
	st.WantError(t, errorOf(c, c.ShowTopic, core.TopicName{Topic: "none"}), core.ErrNoTopic)
	st.WantError(t, errorOf(c, c.ShowGroup, core.GroupName{Group: "none"}), core.ErrNoGroup)
}

func TestALargeBrokerReusesItsTallyUntilItIsOldOrAnOperatorActs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		var topics []catalog.Topic
		for i := range 1001 {
			topics = append(topics, catalog.NewTopic(fmt.Sprint("t", i), 1))
		}
		st.Must(t, c.UpdateTopics(c.from, topics...))
		c.commit("g", 0)
		sendAndWant := func(lag int64) {
			t.Helper()
			c.send(message(orders, "m"))
			pass(time.Second)
			st.WantEqual(t, "the lag", resultOf(c, c.Overview, core.OverviewRequest{}).Lag, lag)
		}
		sendAndWant(1)
		sendAndWant(1)
		pass(10 * time.Second)
		sendAndWant(3)
		c.resetTo("g", 1)
		sendAndWant(3)
		resultOf(c, c.CreateGroup, core.GroupChange{Group: "new"})
		sendAndWant(4)

		st.Must(t, c.updateTopic(retries.Topic, 1))
		letters := c.sendDead("a")
		pass(time.Second)
		st.WantEqual(t, "the dead letters", resultOf(c, c.Overview, core.OverviewRequest{}).DeadLetters, 1)
		c.resend(letters[0])
		st.WantEqual(t, "the dead letters", resultOf(c, c.Overview, core.OverviewRequest{}).DeadLetters, 0)
	})
}

func TestTheHistoryCoversAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startWith(t, coretest.Setup{History: true})
		c.commit("g", 0)
		pass(time.Hour)
		c.send(message(orders, "m"))
		pass(10 * time.Second)
		history := resultOf(c, c.Overview, core.OverviewRequest{HistorySeconds: 1 << 62}).History
		st.WantEqual(t, "the points", len(history), 720)
		st.WantEqual(t, "the last lags", []int64{history[717].Lag, history[718].Lag, history[719].LagSeconds}, []int64{0, 1, 10})
		st.WantEqual(t, "the points of a minute", len(resultOf(c, c.Overview, core.OverviewRequest{HistorySeconds: 60}).History), 12)
	})
}

func TestTheOverviewNamesWhatNeedsAnOperator(t *testing.T) {
	disk, fail := coretest.FailingDisk(simfs.OpSync, syscall.EIO)
	c := startWith(t, coretest.Setup{FS: disk, Conf: []string{"brokerRole=SYNC_MASTER"}})
	wantProblems := func(words ...string) {
		t.Helper()
		problems := resultOf(c, c.Overview, core.OverviewRequest{}).Problems
		st.WantEqual(t, fmt.Sprint("the number of ", problems), len(problems), len(words))
		for i, p := range problems {
			if !p.Severe || !strings.Contains(p.Text, words[i]) {
				t.Errorf("got %+v, want %q", p, words[i])
			}
		}
	}
	wantProblems("No replica")
	fail()
	if c.sendError(message(orders, "m")) == nil {
		t.Fatal("a failing disk has taken a message")
	}
	wantProblems("stores no messages", "No replica")
	_ = c.Stop() // it can't stop cleanly on that disk
}

func TestTheOverviewWarnsOfTheDiskBeforeMessagesAreDeletedEarly(t *testing.T) {
	disk := simfs.New(1)
	disk.SetCapacity(16 << 20)
	c := startWith(t, coretest.Setup{FS: disk.Start(nil), Conf: []string{"diskSpaceCleanForciblyRatio=60"}})
	space, err := c.Setup.FS.Space(c.Setup.Dir)
	st.Must(t, err)
	st.Must(t, vfs.Replace(c.Setup.FS, filepath.Join(c.Setup.Dir, "other"), make([]byte, 16<<20*58/100-space.Used)))
	st.WantEqual(t, "the problems", resultOf(c, c.Overview, core.OverviewRequest{}).Problems, []core.Problem{})
	st.Must(t, c.changeSettings("cleanFileForciblyEnable=true"))
	wantWarning(t, fmt.Sprint(resultOf(c, c.Overview, core.OverviewRequest{}).Problems), "% full")
}
