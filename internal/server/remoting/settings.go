package remoting

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// brokerConfig returns the settings in effect, as lines of a broker.conf.
func brokerConfig(c call) (reply, error) {
	shown, err := c.core.ShowSettings(c.Context(), c.from, struct{}{})
	if err != nil {
		return reply{}, err
	}
	var body []byte
	for _, s := range shown.Settings {
		if s.Value != "" || !s.Changeable {
			body = fmt.Appendf(body, "%s=%s\n", s.Key, strings.ReplaceAll(s.Value, `\`, `\\`))
		}
	}
	version := Encode(catalog.DataVersion{Timestamp: shown.Millis})
	return reply{Body: body, Fields: wire.Fields{wire.Text("version", string(version))}}, nil
}

func updateBrokerConfig(c call) (reply, error) {
	values, err := brokerconf.ParseRequest(c.Body)
	if err == nil {
		_, err = c.core.ChangeSettings(c.Context(), c.from, core.SettingsChange{Set: values})
	}
	return reply{}, err
}

// fixedNameServerSettings has RocketMQ's other keys for a name server, with the value that matches
// what Silo does, or "" if the key means nothing here.
var fixedNameServerSettings = map[string]string{
	"scanNotActiveBrokerInterval": "5000", "clusterTest": "false", "supportActingMaster": "false", "notifyMinBrokerIdChanged": "false",
	"enableControllerInNamesrv": "false", "needWaitForService": "false", "returnOrderTopicConfigToBroker": "false",
	"serverChannelMaxIdleTimeSeconds": "120",

	"productEnvName": "", "waitSecondsForService": "", "deleteTopicWithBrokerRegistration": "", "unRegisterBrokerQueueCapacity": "",
	"clientRequestThreadPoolNums": "", "clientRequestThreadPoolQueueCapacity": "", "defaultThreadPoolNums": "", "defaultThreadPoolQueueCapacity": "",
}

// settings returns those that are in effect.
func (s *nameServer) settings(r *wire.Request) map[string]string {
	all := maps.Clone(fixedNameServerSettings)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	all["listenPort"] = strconv.Itoa(int(r.Peer.LocalAddr().Port()))
	for key, on := range s.values.Switches() {
		all[key] = strconv.FormatBool(on)
	}
	return all
}

func (s *nameServer) getConfig(r *wire.Request) (reply, error) {
	var body []byte
	all := s.settings(r)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		body = fmt.Appendf(body, "%s=%s\n", key, all[key])
	}
	return reply{Body: body}, nil
}

func (s *nameServer) updateConfig(r *wire.Request) (reply, error) {
	values, err := brokerconf.ParseRequest(r.Body)
	if err != nil {
		return reply{}, err
	}
	now, wanted := s.settings(r), map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := strings.ToLower(values[key])
		_, isSwitch := s.values.Switches()[key]
		if isSwitch && (value == "true" || value == "false") {
			wanted[key] = value == "true"
		} else if isSwitch {
			return reply{}, fault.Invalid("no setting is changed: %s must be true or false, not %.100q", key, values[key])
		} else if value == "" || value != now[key] {
			return reply{}, fmt.Errorf("no setting is changed: %w", nameServerRefusal(key))
		}
	}
	changed, err := s.values.SetSwitches(wanted)
	for key, on := range changed {
		s.logger.Info("a setting of the name server is changed", "key", key, "to", on, "by", r.Peer.Addr(), "account", r.AccessKey())
	}
	return reply{}, err
}

func nameServerRefusal(key string) error {
	if err := brokerconf.CheckNoPath(key); err != nil {
		return err
	}
	if key == "listenPort" || key == "bindAddress" {
		return fault.New(fault.ErrUnsupported, "%s can't change while the name server runs; restart it with another --namesrv-listen", key)
	}
	if _, known := fixedNameServerSettings[key]; known {
		return fault.New(fault.ErrUnsupported, "%s is not honoured by Silo's name server", key)
	}
	return fault.Invalid("%.100q is not a setting of Silo's name server, which can change %s, %s and %s", key, namesrv.OrderMessages, namesrv.ListsAllTopics, namesrv.ListsTopics)
}

// checkEnabled returns an error for a lookup that a setting has switched off. As in RocketMQ, its code is SYSTEM_ERROR.
func (s *nameServer) checkEnabled(code wire.Code) error {
	if key := switchOfLookup[code]; key != "" && !s.values.Switches()[key] {
		return fmt.Errorf("this list of topics is disabled at the name server (%s=false)", key)
	}
	return nil
}

var switchOfLookup = map[wire.Code]string{
	wire.TopicList: namesrv.ListsAllTopics, wire.TopicsOfCluster: namesrv.ListsTopics,
	wire.UnitTopics: namesrv.ListsTopics, wire.UnitSubTopics: namesrv.ListsTopics, wire.OnlyUnitSubTopics: namesrv.ListsTopics,
}
