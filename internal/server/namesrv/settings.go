package namesrv

import (
	"maps"

	"github.com/silo/silo/internal/jsonfile"
)

// The name server's settings that can change, by RocketMQ's keys. All are switches.
const (
	// OrderMessages adds what `mqadmin updateOrderConf` has stored to a topic's route.
	OrderMessages = "orderMessageEnable"
	// ListsAllTopics and ListsTopics allow the requests for all topics, and for those of a cluster or a unit.
	ListsAllTopics = "enableAllTopicList"
	ListsTopics    = "enableTopicList"
)

// switchesMember is where the file of the values keeps them.
const switchesMember = "siloSettings"

// Switches returns the settings by their keys. The caller must not change them.
func (v *Values) Switches() map[string]bool { return *v.switches.Load() }

func (v *Values) readSwitches() {
	switches := map[string]bool{OrderMessages: false, ListsAllTopics: true, ListsTopics: true}
	for key := range switches {
		if on, found := v.document.Object(switchesMember).Bool(key); found {
			switches[key] = on
		}
	}
	v.switches.Store(&switches)
}

// SetSwitches durably sets all of these, or none. It returns those that have changed.
func (v *Values) SetSwitches(wanted map[string]bool) (changed map[string]bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	changed = maps.Clone(wanted)
	maps.DeleteFunc(changed, func(key string, on bool) bool { return v.Switches()[key] == on })
	if len(changed) == 0 {
		return nil, nil
	}
	next := v.document.Clone()
	next.Child(switchesMember).Merge(jsonfile.From(changed))
	if err := v.replace(next); err != nil {
		return nil, err
	}
	v.readSwitches()
	return changed, nil
}

// OrderConf returns the queues over which producers are to spread a topic's ordered messages, or "".
func (v *Values) OrderConf(topic string) string {
	if !v.Switches()[OrderMessages] {
		return ""
	}
	conf, _ := v.Get("ORDER_TOPIC_CONFIG", topic)
	return conf
}
