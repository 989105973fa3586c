package javaclient

import (
	"strconv"
	"strings"
	"testing"

	"github.com/silo/silo/interop/rocketmq"
)

// A directory goes from RocketMQ's broker to Silo and back. Each turn consumes just
// what the one before has left: a backlog, a retry and an open transaction.
func TestBrokerHandover(t *testing.T) {
	t.Parallel()
	for _, v := range rocketmq.ServerVersions() {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel() // most of the time goes to RocketMQ's own waits
			dir := t.TempDir()
			d := startDriver(t, v, "JSON")
			names, err := rocketmq.StartNameServer(t.Context(), rocketmq.Config{Version: v})
			must(t, err)
			t.Cleanup(names.Kill)
			rocketMQTurn := func(turn int) *rocketmq.Broker {
				settings := turnSettings(turn)
				settings["namesrvAddr"] = names.Addr
				broker, err := rocketmq.StartBroker(t.Context(), dir, rocketmq.Config{Version: v, Settings: settings})
				must(t, err)
				t.Cleanup(broker.Kill)
				d.step(t, names.Addr, "handover."+strconv.Itoa(turn))
				return broker
			}

			must(t, rocketMQTurn(1).Stop())
			server := serve(t, dir, turnSettings(2))
			d.step(t, server.NamesrvAddr, "handover.2")
			must(t, server.Stop())
			rocketMQTurn(3)
		})
	}
}

// turnSettings hold the turn's own retry back for an hour. The next turn's shorten
// that level, which releases it.
func turnSettings(turn int) map[string]string {
	levels := []string{"1s", "1s", "1s"}
	levels[turn-1] = "1h"
	settings := quickSettings()
	settings["messageDelayLevel"] = strings.Join(levels, " ")
	if turn > 1 {
		// So that the topic and the group can only have come with the directory.
		settings["autoCreateTopicEnable"], settings["autoCreateSubscriptionGroup"] = "false", "false"
	}
	return settings
}
