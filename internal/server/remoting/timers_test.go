package remoting

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func recallRequest(handle string) wire.Command {
	return wiretest.Request(wire.Recall, "", "topic", orders.Topic, "recallHandle", handle)
}

func TestATimedSendAndItsRecall(t *testing.T) {
	c := connect(t, "recallMessageEnable=true")
	q, second := silo.Queue{Topic: orders.Topic, ID: 3}, time.Now().Unix()+3600
	sent := c.MustSend(q, "recalled", "TIMER_DELIVER_MS", fmt.Sprint(second*1000+500), "UNIQ_KEY", "K").WantField("queueId", 3).WantField("queueOffset", 0)
	handle := sent.Fields.Get("recallHandle")
	text, err := base64.URLEncoding.DecodeString(handle)
	st.Must(t, err)
	st.WantEqual(t, "the handle", string(text), fmt.Sprintf("v1 orders broker-a %d K", second*1000+1))
	c.Ask(recallRequest(handle)).WantSuccess().WantField("msgId", "K").WantField("MSG_REGION", "DefaultRegion")
	c.Ask(recallRequest(handle[:8])).Want(wire.IllegalOperation, "not a recall handle")

	c.Ask(wiretest.Send(q, "m", "properties", wiretest.Properties("TIMER_DELAY_SEC", "259201"))).Want(wire.MessageIllegal, "the limit is 259200")
	c.MustSend(q, "untimed").WantField("recallHandle", "").WantField("queueOffset", 0)
}

func TestRocketMQsCodesForTimersThatAreOff(t *testing.T) {
	c := connect(t, "timerWheelEnable=false")
	c.Ask(wiretest.Send(orders, "m", "properties", wiretest.Properties("TIMER_DELAY_SEC", "1"))).Want(wire.SystemError, "timerWheelEnable")
	c.Ask(recallRequest("h")).Want(wire.NoPermission, "recallMessageEnable")
}

func TestWhatARocketMQReplicaAsksAboutTimers(t *testing.T) {
	c := connect(t)
	c.MustSend(orders, "m", "TIMER_DELAY_SEC", "3600")
	before := time.Now().Unix() * 1000
	body := c.Ask(wiretest.Request(wire.TimerCheckpoint, "")).WantSuccess().Body
	var fields [7]int64
	st.WantEqual(t, "the checkpoint's size", len(body), 56)
	st.Must(t, st.ErrorOf(binary.Decode(body, binary.BigEndian, &fields)))
	if readTime := fields[0]; readTime%1000 != 0 || readTime < before || readTime > time.Now().UnixMilli() {
		t.Errorf("the read time is %d, and the request was made at %d", readTime, before)
	}
	st.WantEqual(t, "the other fields", fields[1:], []int64{0, 1, 1, 0, 0, 0})
	if _, err := DecodeTimerCheckpoint(body[:31]); err == nil {
		t.Error("a checkpoint that is cut short is accepted")
	}
	if metrics := string(c.Ask(wiretest.Request(wire.TimerMetrics, "")).WantSuccess().Body); !strings.Contains(metrics, `"timingCount":{"orders":{"count":1,"timeStamp":`) {
		t.Errorf("the metrics are %s", metrics)
	}
}
