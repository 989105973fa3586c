package catalog

// Perm is the permission bits of a topic or a broker.
type Perm int

// The bits. Inherit lets a topic be the template of those that a send creates.
const (
	Inherit Perm = 1 << iota
	Write
	Read
)

// Topic is a topic's settings.
type Topic struct {
	Attributes  map[string]string `json:"attributes"`
	Order       bool              `json:"order"`
	Perm        Perm              `json:"perm"`
	ReadQueues  int               `json:"readQueueNums"`
	FilterType  string            `json:"topicFilterType" enum:"SINGLE_TAG,MULTI_TAG"`
	Name        string            `json:"topicName"`
	SysFlag     int               `json:"topicSysFlag"`
	WriteQueues int               `json:"writeQueueNums"`
}

// NewTopic returns the settings of an ordinary topic.
func NewTopic(name string, queues int) Topic {
	return Topic{Attributes: map[string]string{}, Name: name, ReadQueues: queues, WriteQueues: queues, Perm: Read | Write, FilterType: "SINGLE_TAG"}
}

// Queues returns how many queues the topic has for either use.
func (t Topic) Queues() int { return max(t.ReadQueues, t.WriteQueues) }

// Group is the settings of a consumer group.
type Group struct {
	Attributes   map[string]string `json:"attributes"`
	BrokerID     int64             `json:"brokerId"`
	MayBroadcast bool              `json:"consumeBroadcastEnable"`
	MayConsume   bool              `json:"consumeEnable"`
	FromMin      bool              `json:"consumeFromMinEnable"`
	// Ordered gives the group the messages of a message group one after the other when it pops.
	Ordered        bool        `json:"consumeMessageOrderly"`
	Name           string      `json:"groupName"`
	RetryPolicy    RetryPolicy `json:"groupRetryPolicy"`
	NotifyChanges  bool        `json:"notifyConsumerIdsChangedEnable"`
	MaxRetries     int         `json:"retryMaxTimes"`
	RetryQueues    int         `json:"retryQueueNums"`
	BrokerWhenSlow int64       `json:"whichBrokerWhenConsumeSlowly"`
}

// NewGroup returns RocketMQ's defaults.
func NewGroup(name string) Group {
	return Group{
		Attributes: map[string]string{}, Name: name, MayBroadcast: true, MayConsume: true, FromMin: true, NotifyChanges: true,
		RetryPolicy: RetryPolicy{Type: Customized}, MaxRetries: 16, RetryQueues: 1, BrokerWhenSlow: 1,
	}
}

// DataVersion changes with each change to a table.
type DataVersion struct {
	Counter      int64 `json:"counter"`
	StateVersion int64 `json:"stateVersion"`
	Timestamp    int64 `json:"timestamp"`
}

// TopicTable is all of a broker's topics.
type TopicTable struct {
	Version DataVersion      `json:"dataVersion"`
	Topics  map[string]Topic `json:"topicConfigTable"`
}
