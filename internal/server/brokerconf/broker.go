package brokerconf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/catalog"
)

// Broker holds the settings of the broker that last until it stops.
type Broker struct {
	Name, Cluster string
	Host          string // the host to advertise; "" for none
	BindHost      string // the host to listen on, if it is not Host
	Port          uint16
	ACL           bool
	Auth          acl.Settings
	Zone          string // from ROCKETMQ_ZONE; "" for none

	ID          int64
	NameServers []string
	// Replication.Listen is not set. If ServesReplicas is true, the broker listens on
	// HAHost and HAPort, whose defaults come from the broker's own address.
	Replication    silo.Replication
	ServesReplicas bool
	HAHost         string
	HAPort         uint16
	// Controller is nil outside controller mode. In it, Replication is that of a replica without a master.
	Controller *Controller
}

// Live holds the settings that can change while the broker runs.
type Live struct {
	Permission catalog.Perm

	CreateTopics, CreateGroups bool
	TemplateQueues             int
	ClusterTopic, BrokerTopic  bool // whether there are topics named after the cluster and the broker

	Trace      bool // whether the broker has TraceTopic
	TraceTopic string
	TraceOn    bool // tells clients whether to record traces
	Region     string

	PullCount, PullBytes         int // the most that one pull returns
	QueryCount, UniqueQueryCount int // the most that a query by key, and by unique key, returns
	// Without LongPolling, a pull that finds nothing is held for ShortPollingTime only.
	LongPolling      bool
	ShortPollingTime time.Duration

	RejectTransactions, RejectPullConsumers bool
	PullsBySQL                              bool // whether pulls may have SQL92 filters
	StoreReplies                            bool // whether a reply is stored, as well as pushed to its requester
	// NotifyChanges makes the broker notify a group's members when one of them joins or leaves.
	NotifyChanges bool

	// These are for consumers that let the broker assign their queues. Without BalanceQueues,
	// each of them gets all queues.
	BalanceQueues, PopByDefault bool
	DefaultPopShare             int

	Timers       bool          // whether timed sends are taken
	TimerHorizon time.Duration // how far ahead they can be due
	// Recall lets producers recall timers, and RecallWhenReadOnly even if Permission lacks Write.
	Recall, RecallWhenReadOnly bool

	TransactionTimeout, CheckInterval time.Duration
	MaxChecks                         int
}

const (
	day = 24 * time.Hour

	// These bound the work of one request, and keep its answer within a frame.
	maxPullCount  = 65_536
	maxPullBytes  = 8 << 20
	maxQueryCount = 4096

	maxRegionBytes = 127 // it is stored with every message
)

// DefaultBroker returns the settings of a broker without a broker.conf. They are
// RocketMQ's defaults, with a name that is the same on any machine.
func DefaultBroker() Broker {
	return Broker{Name: "broker-a", Cluster: "DefaultCluster", Port: defaultPort}
}

// DefaultLive returns RocketMQ's defaults, with larger pulls, later timers, recall and SQL92.
func DefaultLive() Live {
	return Live{
		Permission:   catalog.Read | catalog.Write,
		CreateTopics: true, CreateGroups: true, TemplateQueues: 8, ClusterTopic: true, BrokerTopic: true,
		TraceTopic: record.TraceTopic, TraceOn: true, Region: "DefaultRegion",
		PullCount: 1024, PullBytes: 256 << 10, QueryCount: 64, UniqueQueryCount: 32,
		LongPolling: true, ShortPollingTime: time.Second, NotifyChanges: true, PullsBySQL: true, StoreReplies: true,
		BalanceQueues: true, DefaultPopShare: -1,
		Timers: true, TimerHorizon: 365 * day, Recall: true, RecallWhenReadOnly: true,
		TransactionTimeout: 6 * time.Second, CheckInterval: 30 * time.Second, MaxChecks: 15,
	}
}

// rocketMQBroker returns the settings that a broker.conf starts from, which are RocketMQ's defaults.
// SQL92 stays on: it only turns a consumer's failure into the messages that it asks for.
func rocketMQBroker() (Broker, Live) {
	b, live := DefaultBroker(), DefaultLive()
	host, _ := os.Hostname() // so that RocketMQ's clients still find the broker
	b.Name, live.PullCount, live.TimerHorizon, live.Recall = cmp.Or(host, b.Name), 32, 3*day, false
	return b, live
}

func name(set func(*Config, string)) rule {
	return func(c *Config, s setting) error {
		if !record.StorableTopic(s.value) {
			return s.want("a name of letters, digits and the characters % | _ - . + : @")
		}
		set(c, s.value)
		return nil
	}
}

func traceTopic(c *Config, s setting) error {
	forTraces := strings.HasPrefix(strings.ToUpper(s.value), "RMQ_SYS_TRACE")
	if record.IsSystemTopic(s.value) && !forTraces || record.ValidateTopic(s.value) != nil {
		return s.want("a topic's name of letters, digits and the characters % | _ -, and not one that the broker uses itself")
	}
	c.Live.TraceTopic = s.value
	return nil
}

func region(c *Config, s setting) error {
	if len(s.value) > maxRegionBytes || strings.ContainsFunc(s.value, unicode.IsControl) || s.mistakeHint() != "" {
		return s.want(fmt.Sprintf("a name of up to %d bytes, without control characters", maxRegionBytes))
	}
	c.Live.Region = s.value
	return nil
}

func requestMode(c *Config, s setting) error {
	choice, err := s.oneOf("PULL", "POP")
	c.Live.PopByDefault = choice == "POP"
	return err
}

func popShare(c *Config, s setting) error {
	n, err := strconv.ParseInt(s.value, 10, 32)
	if err != nil {
		return s.want("a number of members, or -1 to let each member pop all queues")
	}
	c.Live.DefaultPopShare = int(n)
	return nil
}

func number(highest int64, set func(*Config, int64)) rule {
	return func(c *Config, s setting) error {
		n, err := strconv.ParseInt(s.value, 10, 64)
		if err != nil || n < 0 || n > highest {
			return s.want("a number from 0 to " + strconv.FormatInt(highest, 10))
		}
		set(c, n)
		return nil
	}
}

// unsupportedByBroker is the rule for a switch that keeps a broker from starting, but
// does not affect commands that work on its directory.
func unsupportedByBroker(what string) rule {
	return func(c *Config, s setting) error {
		choice, err := s.oneOf("true", "false")
		if choice == "true" {
			c.Unserved = errors.Join(c.Unserved, s.fail(fault.ErrUnsupported, "Silo does not support "+what))
		}
		return err
	}
}
