package remoting

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/namesrv"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// From this release on, clients read quoted keys in a route.
const standardJSONVersion = 401

// The fields of a registration besides the broker's identity.
const (
	// ZoneField is also in a request for a route.
	ZoneField = "__ZONE_NAME"
	// WholeField is Silo's own, and says that the registration has all of the broker's topics.
	WholeField = "siloWholeTable"
)

// Registration is the body with which a broker registers at a name server.
type Registration struct {
	FilterServers []string           `json:"filterServerList"`
	Table         catalog.TopicTable `json:"topicConfigSerializeWrapper"`
}

// These bound the memory that a registration takes to read. They allow for 80,000 topics.
const maxObjects, maxValues = 170_000, 850_000

type nameServer struct {
	registry *namesrv.Registry
	values   *namesrv.Values
	logger   *slog.Logger
	// authorize returns an error if a request may only look things up.
	authorize func(*wire.Request) error
	// listLeaseTopics is [core.Core.ListLeaseTopics].
	listLeaseTopics func(ctx context.Context, topic string)
	// registering is held to read a registration, which can take far more memory than is reserved for it.
	registering sync.Mutex
}

// NewNameServer returns the server for the name server's port. It sets the handlers in
// config. Anybody may look things up, and the broker's administrators may change them.
// broker returns the core, which is replaced in controller mode.
func NewNameServer(broker func() *core.Core, registry *namesrv.Registry, values *namesrv.Values, config wire.Config) *wire.Server {
	s := &nameServer{registry: registry, values: values, logger: broker().Config().Logger}
	s.listLeaseTopics = func(ctx context.Context, topic string) { broker().ListLeaseTopics(ctx, topic) }
	s.authorize = func(r *wire.Request) error {
		c := broker()
		from, err := authenticate(c, r)
		if err == nil {
			err = c.MayOnCluster(from, acl.Update)
		}
		return err
	}
	config.Handler, config.ErrorCode = s.dispatch, codeOf
	config.Gone = func(p *wire.Peer) { registry.Disconnect(p) }
	return wire.NewServer(config)
}

var (
	nameLookups = map[wire.Code]func(*nameServer, *wire.Request) (reply, error){
		wire.Route:             (*nameServer).route,
		wire.ClusterInfo:       (*nameServer).clusterInfo,
		wire.TopicList:         (*nameServer).topicList,
		wire.TopicsOfCluster:   (*nameServer).topicList,
		wire.UnitTopics:        (*nameServer).topicList,
		wire.UnitSubTopics:     (*nameServer).topicList,
		wire.OnlyUnitSubTopics: (*nameServer).topicList,
		wire.SystemTopics:      (*nameServer).systemTopics,
		wire.ValuesOfNamespace: (*nameServer).valuesOfNamespace,
		wire.BrokerMembers:     (*nameServer).brokerMembers,
		wire.GetValue:          (*nameServer).getValue,
	}
	nameChanges = map[wire.Code]func(*nameServer, *wire.Request) (reply, error){
		wire.RegisterBroker:      (*nameServer).registerBroker,
		wire.UnregisterBroker:    (*nameServer).unregisterBroker,
		wire.CompareVersion:      (*nameServer).compareVersion,
		wire.BrokerHeartbeat:     (*nameServer).brokerHeartbeat,
		wire.RegisterTopic:       (*nameServer).registerTopic,
		wire.WipeWritePerm:       (*nameServer).setWritable,
		wire.AddWritePerm:        (*nameServer).setWritable,
		wire.DeleteRoute:         (*nameServer).deleteRoute,
		wire.PutValue:            (*nameServer).setValue,
		wire.NamesrvConfig:       (*nameServer).getConfig,
		wire.UpdateNamesrvConfig: (*nameServer).updateConfig,
		wire.DeleteValue:         (*nameServer).setValue,
	}
)

func (s *nameServer) dispatch(r *wire.Request) (reply, error) {
	if lookup := nameLookups[r.Code]; lookup != nil {
		if err := s.checkEnabled(r.Code); err != nil {
			return reply{}, err
		}
		return lookup(s, r)
	}
	change := nameChanges[r.Code]
	if change == nil {
		return reply{}, refuseAtNameServer(r.Code)
	}
	if err := s.authorize(r); err != nil {
		return reply{}, err
	}
	return change(s, r)
}

func (s *nameServer) route(r *wire.Request) (reply, error) {
	topic, zone := r.Text("topic"), ""
	if err := r.Invalid(); err != nil {
		return reply{}, err
	}
	if r.Bool("__ZONE_MODE") {
		zone = r.Fields.Get(ZoneField)
	}
	s.listLeaseTopics(r.Context(), topic)
	route, known := s.registry.Route(topic, zone)
	route.OrderConf = s.values.OrderConf(topic)
	switch {
	case !known:
		return reply{}, fault.New(core.ErrNoTopic, "no broker has the topic %.255s; create it, or send a first message to it", topic)
	case r.Version >= standardJSONVersion || r.Bool("acceptStandardJsonOnly"):
		return reply{Body: jsonfile.From(route).Compact()}, nil
	}
	return jsonReply(route), nil
}

func (s *nameServer) clusterInfo(*wire.Request) (reply, error) {
	byName, byCluster := map[string]namesrv.Brokers{}, map[string][]string{}
	for _, brokers := range s.registry.Brokers() {
		byName[brokers.Name], byCluster[brokers.Cluster] = brokers, append(byCluster[brokers.Cluster], brokers.Name)
	}
	return jsonReply(object{"brokerAddrTable": byName, "clusterAddrTable": byCluster}), nil
}

// The bits of a topic's topicSysFlag, which updateTopic sets with -u and -s.
const unitFlag, unitSubFlag = 1, 2

func (s *nameServer) topicList(r *wire.Request) (reply, error) {
	var with, without int
	switch r.Code {
	case wire.UnitTopics:
		with = unitFlag
	case wire.UnitSubTopics:
		with = unitSubFlag
	case wire.OnlyUnitSubTopics:
		with, without = unitSubFlag, unitFlag
	default:
		s.listLeaseTopics(r.Context(), "")
	}
	return jsonReply(object{"topicList": s.registry.Topics(r.Fields.Get("cluster"), with, without)}), nil
}

// systemTopics lists the topics that are named after clusters and brokers. It also gives the
// address of one broker, which the tool then asks for the other system topics.
func (s *nameServer) systemTopics(*wire.Request) (reply, error) {
	body, topics := object{}, []string{}
	for _, brokers := range slices.Backward(s.registry.Brokers()) {
		topics = append(topics, brokers.Cluster, brokers.Name)
		body["brokerAddr"] = brokers.Addrs[slices.Min(slices.Collect(maps.Keys(brokers.Addrs)))]
	}
	slices.Sort(topics)
	body["topicList"] = slices.Compact(topics)
	return jsonReply(body), nil
}

func (s *nameServer) setWritable(r *wire.Request) (reply, error) {
	name := r.Text("brokerName")
	if r.Code == wire.AddWritePerm {
		return number("addTopicCount", int64(s.registry.SetWritable(name, true))), r.Invalid()
	}
	return number("wipeTopicCount", int64(s.registry.SetWritable(name, false))), r.Invalid()
}

func (s *nameServer) registerTopic(r *wire.Request) (reply, error) {
	topic := r.Fields.Get("topic")
	if !record.StorableTopic(topic) {
		return reply{}, record.ValidateTopic(topic)
	}
	var body struct {
		Queues []namesrv.Queues `json:"queueDatas"`
	}
	if _, err := decode(r, &body); err != nil {
		return reply{}, err
	}
	return reply{}, s.registry.AddTopic(topic, body.Queues)
}

func (s *nameServer) brokerMembers(r *wire.Request) (reply, error) {
	found := namesrv.Brokers{Cluster: r.Text("clusterName"), Name: r.Text("brokerName"), Addrs: map[int64]string{}}
	for _, brokers := range s.registry.Brokers() {
		if brokers.Name == found.Name {
			found = brokers
		}
	}
	return jsonReply(object{"brokerMemberGroup": found}), r.Invalid()
}

func (s *nameServer) registerBroker(r *wire.Request) (reply, error) {
	broker := namesrv.Broker{
		Cluster: r.Text("clusterName"), Name: r.Text("brokerName"), ID: r.Int64("brokerId"),
		Addr: r.Text("brokerAddr"), HAAddr: r.Fields.Get("haServerAddr"), Zone: r.Fields.Get(ZoneField),
	}
	switch crc := r.Int64Or("bodyCrc32", 0); {
	case r.Invalid() != nil:
		return reply{}, r.Invalid()
	case r.Bool("compressed"):
		return reply{}, fault.New(fault.ErrUnsupported, "Silo does not read compressed registrations; set compressedRegister=false")
	case crc != 0 && crc != int64(record.CRC(r.Body)):
		return reply{}, errors.New("the registration fails its CRC")
	case bytes.Count(r.Body, []byte("{")) > maxObjects || bytes.Count(r.Body, []byte(",")) > maxValues:
		return reply{}, fault.Invalid("the registration has over %d objects or %d values; set enableSplitRegistration=true", maxObjects, maxValues)
	}
	s.registering.Lock()
	defer s.registering.Unlock()
	var body Registration
	if _, err := decode(r, &body); err != nil {
		return reply{}, err
	}
	master, err := s.registry.Register(broker, r.Peer, body.Table, r.Bool(WholeField))
	if broker.ID == namesrv.MasterID || master.Addr == "" {
		return reply{}, err
	}
	return reply{Fields: wire.Fields{wire.Text("masterAddr", master.Addr), wire.Text("haServerAddr", master.HAAddr)}}, err
}

func (s *nameServer) unregisterBroker(r *wire.Request) (reply, error) {
	s.registry.Unregister(r.Text("brokerName"), r.Text("brokerAddr"))
	return reply{}, r.Invalid()
}

func (s *nameServer) compareVersion(r *wire.Request) (reply, error) {
	var theirs catalog.DataVersion
	if _, err := decode(r, &theirs); err != nil {
		return reply{}, err
	}
	ours, found := s.registry.Touch(r.Text("brokerName"), r.Text("brokerAddr"))
	answer := reply{Fields: wire.Fields{wire.Bool("changed", !found || ours != theirs)}}
	if found {
		answer.Body = Encode(ours)
	}
	return answer, r.Invalid()
}

func (s *nameServer) brokerHeartbeat(r *wire.Request) (reply, error) {
	s.registry.Touch(r.Text("brokerName"), r.Text("brokerAddr"))
	return reply{}, r.Invalid()
}

func (s *nameServer) deleteRoute(r *wire.Request) (reply, error) {
	s.registry.DeleteTopic(r.Fields.Get("clusterName"), r.Text("topic"))
	return reply{}, r.Invalid()
}

func (s *nameServer) getValue(r *wire.Request) (reply, error) {
	namespace, key := r.Text("namespace"), r.Text("key")
	value, found := s.values.Get(namespace, key)
	if !found && r.Invalid() == nil {
		return reply{}, fault.New(core.ErrNoResult, "the namespace %.255s has no key %.255s", namespace, key)
	}
	return reply{Fields: wire.Fields{wire.Text("value", value)}}, r.Invalid()
}

func (s *nameServer) valuesOfNamespace(r *wire.Request) (reply, error) {
	namespace := r.Text("namespace")
	if err := r.Invalid(); err != nil {
		return reply{}, err
	}
	table := s.values.Namespace(namespace)
	if table == nil {
		return reply{}, fault.New(core.ErrNoResult, "the namespace %.255s has no keys", namespace)
	}
	body := new(jsonfile.Object)
	body.Set("table", table)
	return reply{Body: body.Compact()}, nil
}

// setValue puts or deletes.
func (s *nameServer) setValue(r *wire.Request) (reply, error) {
	namespace, key, value := r.Text("namespace"), r.Text("key"), ""
	if r.Code == wire.PutValue {
		value = r.Text("value")
	}
	if err := r.Invalid(); err != nil {
		return reply{}, err
	}
	return reply{}, s.values.Set(namespace, key, value)
}
