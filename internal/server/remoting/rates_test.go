package remoting

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

// withTraffic returns a client that has sent two messages, pulled them as g, and pulled again in vain.
func withTraffic(t *testing.T) (c *wiretest.Client, bytes int) {
	c = connect(t)
	c.MustSend(st.Orders, "a")
	c.MustSend(st.Orders, "b")
	pulled := c.Ask(wiretest.Pull(st.Orders, 0)).WantBodies("a", "b")
	c.Ask(wiretest.Pull(st.Orders, 2))
	return c, len(pulled.Body)
}

func TestStatistics(t *testing.T) {
	c, bytes := withTraffic(t)
	ask := func(statistic string) wiretest.Frame {
		name, key, _ := strings.Cut(statistic, " ")
		return c.Ask(wiretest.Request(wire.BrokerStats, "", "statsName", name, "statsKey", key))
	}
	for statistic, sum := range map[string]int{
		"TOPIC_PUT_NUMS orders": 2, "TOPIC_PUT_SIZE orders": bytes, "GROUP_GET_NUMS orders@g": 2, "GROUP_GET_SIZE orders@g": bytes,
		"BROKER_PUT_NUMS DefaultCluster": 2, "BROKER_GET_NUMS DefaultCluster": 2,
	} {
		var spans map[string]struct{ Sum, Tps, Avgpt float64 }
		st.Must(t, json.Unmarshal(ask(statistic).WantSuccess().Body, &spans))
		for _, name := range []string{"statsMinute", "statsHour", "statsDay"} {
			if got := spans[name]; got.Sum != float64(sum) || got.Tps <= 0 || got.Avgpt <= 0 {
				t.Errorf("%s of %s is %+v, want the sum %d", name, statistic, got, sum)
			}
		}
	}
	for statistic, why := range map[string]string{
		"TOPIC_PUT_NUMS unused": "<TOPIC_PUT_NUMS> <unused> not exist", "GROUP_GET_NUMS orders@h": "no such message",
		"GROUP_GET_NUMS orders@": "TOPIC@GROUP", "BROKER_PUT_NUMS broker-a": "cluster", "COMMERCIAL_SEND_TIMES orders": "Silo keeps only",
	} {
		ask(statistic).Want(wire.SystemError, why)
	}
}

func TestTheStatusHasEachRateOverThreeSpans(t *testing.T) {
	c, _ := withTraffic(t)
	var status struct{ Table map[string]string }
	st.Must(t, json.Unmarshal(c.Ask(wiretest.Request(wire.BrokerStatus, "")).WantSuccess().Body, &status))
	for _, name := range []string{"putTps", "getFoundTps", "getMissTps", "getTotalTps", "getTransferredTps", "getTransferedTps"} {
		rates := strings.Split(status.Table[name], " ")
		if last, _ := strconv.ParseFloat(rates[len(rates)-1], 64); len(rates) != 3 || last <= 0 {
			t.Errorf("%s is %q", name, rates)
		}
	}
	st.WantEqual(t, "the totals", []string{status.Table["msgPutTotalTodayNow"], status.Table["msgGetTotalTodayNow"]}, []string{"2", "2"})
}
