package remoting

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/meter"
)

// keyForm is what the key of a statistic names.
type keyForm int

const (
	byCluster keyForm = iota
	byTopic
	byTopicAtGroup
)

// statistics has RocketMQ's names for what the broker counts.
var statistics = map[string]struct {
	activity core.Activity
	key      keyForm
	inBytes  bool
}{
	"TOPIC_PUT_NUMS":  {core.Stored, byTopic, false},
	"TOPIC_PUT_SIZE":  {core.Stored, byTopic, true},
	"GROUP_GET_NUMS":  {core.Consumed, byTopicAtGroup, false},
	"GROUP_GET_SIZE":  {core.Consumed, byTopicAtGroup, true},
	"SNDBCK_PUT_NUMS": {core.SentBack, byTopicAtGroup, false},
	"BROKER_PUT_NUMS": {core.Stored, byCluster, false},
	"BROKER_GET_NUMS": {core.Consumed, byCluster, false},

	"BROKER_PUT_NUMS_WITHOUT_SYSTEM_TOPIC": {core.StoredForUsers, byCluster, false},
	"BROKER_GET_NUMS_WITHOUT_SYSTEM_TOPIC": {core.ConsumedForUsers, byCluster, false},
}

// brokerStats returns one statistic over a minute, an hour and a day.
func brokerStats(c call) (reply, error) {
	name, key := c.Text("statsName"), c.Text("statsKey")
	if err := c.Invalid(); err != nil {
		return reply{}, err
	}
	// Tools ask for every topic and group, and take RocketMQ's code and words for "none".
	absent := func(why string) error { return fmt.Errorf("The stats <%.64s> <%.512s> not exist: %s", name, key, why) } //nolint:staticcheck // RocketMQ's words
	statistic, known := statistics[name]
	series := core.Series{Activity: statistic.activity}
	switch at := strings.LastIndexByte(key, '@'); {
	case !known:
		return reply{}, absent("Silo keeps only " + strings.Join(slices.Sorted(maps.Keys(statistics)), ", "))
	case statistic.key == byCluster && key == c.core.Config().Cluster:
	case statistic.key == byTopic && key != "":
		series.Topic = key
	case statistic.key == byTopicAtGroup && at > 0 && at < len(key)-1:
		series.Topic, series.Group = key[:at], key[at+1:]
	default:
		return reply{}, absent("the key must be " + [...]string{"the name of the broker's cluster", "a topic", "TOPIC@GROUP"}[statistic.key])
	}
	history, err := c.core.History(c.from, series)
	if errors.Is(err, fault.ErrNotFound) {
		return reply{}, absent(err.Error())
	}
	item := func(r meter.Recent) object {
		sum := r.Messages
		if statistic.inBytes {
			sum = r.Bytes
		}
		return object{"sum": sum, "tps": r.PerSecond(sum), "avgpt": ratio(sum, r.Calls)}
	}
	return jsonReply(object{"statsMinute": item(history[meter.Minute]), "statsHour": item(history[meter.Hour]), "statsDay": item(history[meter.Day])}), err
}

func ratio(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

// threeRates returns a rate over ten seconds, a minute and ten minutes, as the broker's status has it.
func threeRates(rate func(meter.Span) float64) string {
	return decimal(rate(meter.TenSeconds)) + " " + decimal(rate(meter.Minute)) + " " + decimal(rate(meter.TenMinutes))
}

// decimal has enough digits for one message in ten minutes.
func decimal(value float64) string { return fmt.Sprintf("%.4f", value) }
