package wire

// Code says what a request asks for, or how a response answers.
type Code int32

// Responses.
const (
	Success              Code = 0
	SystemError          Code = 1
	SystemBusy           Code = 2
	NotSupported         Code = 3
	FlushDiskTimeout     Code = 10
	ReplicaNotAvailable  Code = 11
	FlushReplicaTimeout  Code = 12
	MessageIllegal       Code = 13
	ServiceNotAvailable  Code = 14
	NoPermission         Code = 16
	TopicNotExist        Code = 17
	PullNotFound         Code = 19
	PullRetryImmediately Code = 20
	PullOffsetMoved      Code = 21
	QueryNotFound        Code = 22
	SubscriptionBad      Code = 23
	SubscriptionNotExist Code = 24
	SubscriptionStale    Code = 25
	GroupNotExist        Code = 26
	FilterDataNotExist   Code = 27
	InvalidParameter     Code = 29
	ConsumerNotOnline    Code = 206
	ConsumerTimeout      Code = 207
	NoMessage            Code = 208
	PollingFull          Code = 209
	PollingTimeout       Code = 210
	IllegalOperation     Code = 604
)

// Requests of producers and consumers to a broker.
const (
	Send              Code = 10
	Pull              Code = 11
	QueryByKey        Code = 12
	QueryOffset       Code = 14
	UpdateOffset      Code = 15
	OffsetByTime      Code = 29
	MaxOffset         Code = 30
	MinOffset         Code = 31
	EarliestTime      Code = 32
	ViewByID          Code = 33
	Heartbeat         Code = 34
	Unregister        Code = 35
	SendBack          Code = 36
	EndTransaction    Code = 37
	ConsumerList      Code = 38
	LockQueues        Code = 41
	UnlockQueues      Code = 42
	CheckClientConfig Code = 46
	SendShort         Code = 310 // with one letter for each field's name
	SendBatch         Code = 320 // likewise
	SendReply         Code = 324
	SendReplyShort    Code = 325 // with one letter for each field's name
	LitePull          Code = 361
	Recall            Code = 370
	QueryAssignment   Code = 400
)

// Requests of consumers that acknowledge each message.
const (
	Pop             Code = 200050
	Ack             Code = 200051
	Peek            Code = 200052
	ChangeInvisible Code = 200053
	Notification    Code = 200054
	PollingInfo     Code = 200055
	BatchAck        Code = 200151
)

// Requests of administrators and replicas to a broker.
const (
	UpdateTopic         Code = 17
	UpdateTopics        Code = 18
	AllTopics           Code = 21
	UpdateBrokerConfig  Code = 25
	BrokerConfig        Code = 26
	BrokerStatus        Code = 28
	BrokerStats         Code = 315
	AllOffsets          Code = 43
	AllDelayOffsets     Code = 45
	TimerCheckpoint     Code = 60
	TimerMetrics        Code = 61
	UpdateGroup         Code = 200
	AllGroups           Code = 201
	TopicStats          Code = 202
	ConsumerConnections Code = 203
	ProducerConnections Code = 204
	DeleteGroup         Code = 207
	ConsumeStats        Code = 208
	DeleteTopic         Code = 215
	ResetOffsets        Code = 222
	UpdateGroups        Code = 225
	GroupsOfTopic       Code = 300
	TopicConfig         Code = 351
	GroupConfig         Code = 352
	SetRequestMode      Code = 401
	AllRequestModes     Code = 402
)

// Further requests of RocketMQ's tools to a broker.
const (
	ClientOffsets       Code = 223
	ConsumeTimeSpans    Code = 303
	BrokerSystemTopics  Code = 305
	CleanExpiredQueues  Code = 306
	CorrectionOffsets   Code = 308
	CloneOffsets        Code = 314
	CleanUnusedTopics   Code = 316
	BrokerConsumeStats  Code = 317
	QueueEntries        Code = 321
	ResumeTransaction   Code = 323
	AllProducers        Code = 328
	DeleteExpiredLog    Code = 329
	TopicsOfGroup       Code = 343
	SubscriptionOfGroup Code = 345
	GroupForbidden      Code = 353
	ExchangeHAInfo      Code = 906
	HAStatus            Code = 907
)

// ServesGRPC is Silo's own request, from one broker to another. It succeeds if that serves gRPC.
const ServesGRPC Code = 28081

// Operation is Silo's own request, from `silo admin`. It carries an operation of package api.
const Operation Code = 28082

// Exists is Silo's own response, to an [Operation] that would create what is there already.
const Exists Code = 28083

// TooLarge is Silo's own response, to an [Operation] whose result does not fit a frame.
const TooLarge Code = 28084

// Requests about the users and policies of ACL 2.0.
const (
	CreateUser Code = 3001
	UpdateUser Code = 3002
	DeleteUser Code = 3003
	GetUser    Code = 3004
	ListUsers  Code = 3005
	CreateACL  Code = 3006
	UpdateACL  Code = 3007
	DeleteACL  Code = 3008
	GetACL     Code = 3009
	ListACLs   Code = 3010
)

// Requests of a broker to a client. The last two are relayed for an administrator.
const (
	CheckTransaction   Code = 39
	MembersChanged     Code = 40
	ResetClientOffsets Code = 220
	ReportOffsets      Code = 221
	PushReply          Code = 326
	RunningInfo        Code = 307
	ConsumeDirectly    Code = 309
)

// Requests to a name server.
const (
	PutValue            Code = 100
	GetValue            Code = 101
	DeleteValue         Code = 102
	RegisterBroker      Code = 103
	UnregisterBroker    Code = 104
	Route               Code = 105
	ClusterInfo         Code = 106
	TopicList           Code = 206
	DeleteRoute         Code = 216
	TopicsOfCluster     Code = 224
	WipeWritePerm       Code = 205
	AddWritePerm        Code = 327
	RegisterTopic       Code = 217
	ValuesOfNamespace   Code = 219
	SystemTopics        Code = 304
	UnitTopics          Code = 311
	UnitSubTopics       Code = 312
	OnlyUnitSubTopics   Code = 313
	UpdateNamesrvConfig Code = 318
	NamesrvConfig       Code = 319
	CompareVersion      Code = 322
	BrokerMembers       Code = 901
	BrokerHeartbeat     Code = 904
)

// Requests to a controller, which also takes [BrokerHeartbeat].
const (
	AlterInSyncSet         Code = 1001
	ElectMaster            Code = 1002
	RegisterAtController   Code = 1003
	ReplicaInfo            Code = 1004
	ControllerMetadata     Code = 1005
	InSyncSets             Code = 1006
	UpdateControllerConfig Code = 1009
	ControllerConfig       Code = 1010
	CleanBrokerData        Code = 1011
	NextBrokerID           Code = 1012
	ApplyBrokerID          Code = 1013
)

// Requests to a broker in controller mode.
const (
	BrokerEpochs Code = 1007
	RoleChanged  Code = 1008
)

// Drain is Silo's own request, from a controller to a master whose heartbeats have [SiloBrokerField].
// The master refuses sends for a while, and answers once its in-sync set has its whole log.
const Drain Code = 28085

// SiloBrokerField in a heartbeat says that the broker takes [RoleChanged] and [Drain] over that connection.
const SiloBrokerField = "siloBroker"

// A controller's responses.
const (
	FencedMasterEpoch     Code = 2000
	FencedSetEpoch        Code = 2001
	InvalidMaster         Code = 2002
	InvalidReplicas       Code = 2003
	MasterNotAvailable    Code = 2004
	InvalidRequest        Code = 2005
	BrokerNotAlive        Code = 2006
	NotLeader             Code = 2007
	UnknownBrokerName     Code = 2008
	CleanRefused          Code = 2009
	BrokerNotRegistered   Code = 2010
	MasterStillExists     Code = 2011
	ElectionFailed        Code = 2012
	AlterInSyncSetRefused Code = 2013
	BrokerIDTaken         Code = 2014
)

func (c Code) carriesMessage() bool {
	return c == Send || c == SendShort || c == SendBatch || c == SendReply || c == SendReplyShort
}
