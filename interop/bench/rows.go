package main

import (
	"slices"

	"github.com/silo/silo"
)

// The peers.
const (
	siloPeer      = "silo"
	rocketMQPeer  = "rocketmq"
	jetStreamPeer = "jetstream"
	barePeer      = "bare"
	// Silo under other conditions, which -peers selects along with it.
	tenthPeer     = "silo-tenth"
	hundredthPeer = "silo-hundredth"
	noConsolePeer = "silo-no-console"
	ownFilesPeer  = "silo-own-files"
	eighthPeer    = "silo-eighth"
	noBackupPeer  = "silo-no-backup"
	alonePeer     = "silo-alone"
	// cp on a whole store and on its log, which -peers selects along with bare.
	cpPeer    = "cp"
	cpLogPeer = "cp-log"
	// JetStream with acknowledgements that are less durable than Silo's; see receiveJob.
	limitsPeer = "jetstream-limits"
)

// The rows that are named in more than one place.
const (
	baseRow         = "put/async/1k/1"
	latencyRow      = "latency"
	readRow         = "read"
	readCopyRow     = "read/copy"
	readCRCRow      = "read/crc"
	queryRow        = "query"
	growthOpenRow   = "growth/open"
	growthMemoryRow = "growth/memory"
	verifyRow       = "verify"
	adoptRow        = "adopt"
	sendRow         = "broker/send"
	pullRow         = "broker/pull"
	brokerMemoryRow = "broker/memory"
	burstRow        = "timers/burst"
	latenessRow     = "timers/lateness"
	timerMemoryRow  = "timers/memory"
	timerOpenRow    = "timers/open"
	timerCloseRow   = "timers/close"
	stuckOpenRow    = "receive/stuck/open"
	stuckMemoryRow  = "receive/stuck/memory"

	consoleSendRow    = "console/send"
	consoleSendCPURow = "console/send/cpu"

	grpcSendRow        = "grpc/send"
	grpcSendRateRow    = "grpc/send/rate"
	grpcReceiveRow     = "grpc/receive"
	grpcReceiveRateRow = "grpc/receive/rate"
	grpcMemoryRow      = "grpc/memory"
	grpcFewRow         = "grpc/waiting/16"
	grpcManyRow        = "grpc/waiting/5000"
)

type unit string

const (
	messagesPerSecond    unit = "messages/s"
	queriesPerSecond     unit = "queries/s"
	megabytesPerSecond   unit = "MB/s"
	messagesPerCPUSecond unit = "messages/CPU s"
	microseconds         unit = "µs"
	milliseconds         unit = "ms"
	mebibytes            unit = "MiB"
	events               unit = "events"
)

func (u unit) lessIsBetter() bool { return u == microseconds || u == milliseconds || u == mebibytes }

// A row is one figure. Its title labels its bar in the chart.
type row struct {
	name, title string
	unit        unit
	targets     []target
}

// A target is met if one of its bounds is.
type target []bound

// A bound says that Silo is at least so many times better than something.
type bound struct {
	times float64
	peer  string
	best  bool    // against the peer's best round, and not its median
	row   string  // of the peer's figure, if it is another
	fixed float64 // in the row's unit, in place of a peer
	none  bool    // in place of all these: Silo's figure is 0
}

func versus(peer string, times float64) target { return target{{peer: peer, times: times}} }

func versusBest(peer string, times float64) target {
	return target{{peer: peer, best: true, times: times}}
}

var (
	aheadOfJetStream = versus(jetStreamPeer, 1)

	smallPuts    = []target{versusBest(rocketMQPeer, 3), aheadOfJetStream}
	largePuts    = []target{{{peer: rocketMQPeer, times: 2}, {peer: barePeer, times: 0.8}}, aheadOfJetStream}
	syncPuts     = []target{{{peer: rocketMQPeer, times: 2}, {peer: barePeer, times: 0.9}}, aheadOfJetStream}
	loneSyncPuts = []target{versus(barePeer, 0.85), aheadOfJetStream}
	widePuts     = []target{versus(rocketMQPeer, 2), {{peer: siloPeer, row: baseRow, times: 0.7}}, aheadOfJetStream}
	flatOpen     = []target{versus(tenthPeer, 1/1.5)}
	flatMemory   = []target{versus(tenthPeer, 1/1.2)}
	receives     = []target{versus(jetStreamPeer, 3)}
	crowds       = []target{{{fixed: 300, times: 1}}}
	scans        = []target{{{fixed: 1000, times: 1}, {peer: barePeer, times: 0.5}}}
)

func beatsRocketMQ(times float64) []target { return []target{versus(rocketMQPeer, times)} }

var rows = slices.Concat([]row{
	{"put/async/128/1", "Async put, 128 B, 1 writer", messagesPerSecond, smallPuts},
	{"put/async/128/16", "Async put, 128 B, 16 writers", messagesPerSecond, smallPuts},
	{baseRow, "Async put, 1 KiB, 1 writer", messagesPerSecond, largePuts},
	{"put/async/1k/16", "Async put, 1 KiB, 16 writers", messagesPerSecond, largePuts},
	{"put/sync/1k/1", "Sync put, 1 KiB, 1 writer", messagesPerSecond, loneSyncPuts},
	{"put/sync/1k/64", "Sync put, 1 KiB, 64 writers", messagesPerSecond, syncPuts},
	{"put/queues", "Async put, 1 KiB, 10,000 queues", messagesPerSecond, widePuts},
	{latencyRow, "Put latency, p99.9", microseconds, beatsRocketMQ(1)},
	{readRow, "Cached reads, only Silo checks a CRC", messagesPerSecond, nil},
	{readCopyRow, "Cached reads, both copy the body", messagesPerSecond, beatsRocketMQ(1)},
	{readCRCRow, "Cached reads, both check a CRC", messagesPerSecond, beatsRocketMQ(1.5)},
	{queryRow, "Query among 10 million keys", queriesPerSecond, beatsRocketMQ(1)},
	{"open/kill/64", "Open after SIGKILL, 64 queues", milliseconds, beatsRocketMQ(20)},
	{"open/kill/10000", "Open after SIGKILL, 10,000 queues", milliseconds, beatsRocketMQ(10)},
	{"open/clean/64", "Open after a clean stop, 64 queues", milliseconds, beatsRocketMQ(20)},
	{"open/clean/10000", "Open after a clean stop, 10,000 queues", milliseconds, beatsRocketMQ(20)},
	{growthOpenRow, "Open after SIGKILL, ten times the data", milliseconds, flatOpen},
	{growthMemoryRow, "Memory, ten times the data", mebibytes, flatMemory},
	{verifyRow, "Verify", megabytesPerSecond, scans},
	{adoptRow, "First opening of a RocketMQ directory", megabytesPerSecond, scans},
	{sendRow, "Broker: sends for its CPU time", messagesPerCPUSecond, beatsRocketMQ(1.5)},
	{pullRow, "Broker: pulls for its CPU time", messagesPerCPUSecond, beatsRocketMQ(1.5)},
	{brokerMemoryRow, "Broker: anonymous memory", mebibytes, beatsRocketMQ(5)},
	{grpcSendRow, "gRPC: sends for the CPU time", messagesPerCPUSecond, beatsRocketMQ(3)},
	{grpcSendRateRow, "gRPC: sends", messagesPerSecond, nil},
	{grpcReceiveRow, "gRPC: receives and acks for the CPU time", messagesPerCPUSecond, beatsRocketMQ(3)},
	{grpcReceiveRateRow, "gRPC: receives and acks", messagesPerSecond, nil},
	{grpcMemoryRow, "gRPC: anonymous memory", mebibytes, beatsRocketMQ(10)},
	{grpcFewRow, "10,000 receivers wait on 16 connections", mebibytes, crowds},
	{grpcManyRow, "10,000 receivers wait on 5,000 connections", mebibytes, crowds},
	{burstRow, "A million timers due in one second", messagesPerSecond, beatsRocketMQ(5)},
	{latenessRow, "Lateness of timers, p99", milliseconds, beatsRocketMQ(10)},
	{timerMemoryRow, "Memory, 10 million timers", mebibytes, []target{{{fixed: 150, times: 1}}}},
	{timerOpenRow, "Open after SIGKILL, 10 million timers", milliseconds, []target{versus(hundredthPeer, 0.5)}},
	{timerCloseRow, "Close, 10 million timers", milliseconds, nil},
	{"receive/async", "Receive and Ack, async, 64 workers", messagesPerSecond, receives},
	{"receive/sync", "Receive and Ack, sync, 64 workers", messagesPerSecond, receives},
	{stuckOpenRow, "Open after SIGKILL, one job stuck", milliseconds, flatOpen},
	{stuckMemoryRow, "Memory, one job stuck", mebibytes, flatMemory},
}, wireRows, consoleRows(), backupRows(), followRows, replicationRows, failoverRows, steadyRows)

func namesOf(some []row) (names []string) {
	for _, r := range some {
		names = append(names, r.name)
	}
	return names
}

// rowIndex returns -1 for an unknown name.
func rowIndex(name string) int {
	return slices.IndexFunc(rows, func(r row) bool { return r.name == name })
}

var jobs = []job{
	putJob{row: "put/async/128/1", bodyBytes: 128, writers: 1, queues: 64, messages: 1_000_000, then: []string{queryRow}},
	putJob{row: "put/async/128/16", bodyBytes: 128, writers: 16, queues: 64, messages: 1_000_000},
	putJob{row: baseRow, bodyBytes: 1024, writers: 1, queues: 64, messages: 900_000, then: []string{readRow, readCopyRow, readCRCRow, latencyRow}},
	putJob{row: "put/async/1k/16", bodyBytes: 1024, writers: 16, queues: 64, messages: 900_000},
	putJob{row: "put/sync/1k/1", sync: true, bodyBytes: 1024, writers: 1, queues: 64, messages: 3_000},
	putJob{row: "put/sync/1k/64", sync: true, bodyBytes: 1024, writers: 64, queues: 64, messages: 48_000},
	putJob{row: "put/queues", bodyBytes: 1024, writers: 1, queues: 10_000, messages: 900_000},
	restartJob{killRow: "open/kill/64", cleanRow: "open/clean/64", queues: 64, shared: true},
	restartJob{killRow: "open/kill/10000", cleanRow: "open/clean/10000", queues: 10_000},
	brokerJob{},
	wireJob{},
	wireJob{sync: true},
	grpcLoadJob{},
	grpcWaitingJob{row: grpcFewRow, connections: 16},
	grpcWaitingJob{row: grpcManyRow, connections: 5_000},
	firingJob{},
	waitingJob{},
	receiveJob{row: "receive/async", messages: 400_000},
	receiveJob{row: "receive/sync", sync: true, messages: 96_000},
	stuckJob{},
	consoleJob{},
	backupJob{},
	followJob{},
	replicationJob{row: syncReplicationRow, masterFlush: silo.FlushSync, replicaFlush: silo.FlushSync, messages: 96_000},
	replicationJob{row: controllerReplicationRow, controlled: true, masterFlush: silo.FlushSync, replicaFlush: silo.FlushSync, messages: 96_000},
	replicationJob{row: syncAsyncFlushRow, masterFlush: silo.FlushSync, replicaFlush: silo.FlushAsync, messages: 96_000},
	replicationJob{row: asyncAsyncFlushRow, masterFlush: silo.FlushAsync, replicaFlush: silo.FlushAsync, messages: 300_000},
	failoverJob{},
	steadyJob{},
}
