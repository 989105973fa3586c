package web

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/meter"
)

// collector reads the statistics when they are asked for, so metrics add no cost to a message.
type collector struct{ core *core.Core }

// Describe sends nothing, since the labels come and go with topics and groups.
func (collector) Describe(chan<- *prometheus.Desc) {}

// metrics sends statistics. Names lack the prefix silo_, and labels are pairs of name and value.
type metrics chan<- prometheus.Metric

func describe(name, help string, labels []string) (*prometheus.Desc, []string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	return prometheus.NewDesc("silo_"+name, help, names, nil), values
}

func (m metrics) send(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	desc, values := describe(name, help, labels)
	if metric, err := prometheus.NewConstMetric(desc, kind, value, values...); err == nil { // else a name is not UTF-8
		m <- metric
	}
}

func (m metrics) gauge(name, help string, value int64, labels ...string) {
	m.send(prometheus.GaugeValue, name, help, float64(value), labels)
}

func (m metrics) counter(name, help string, value int64, labels ...string) {
	m.send(prometheus.CounterValue, name, help, float64(value), labels)
}

func (m metrics) latency(name, help string, t meter.Reading) {
	desc, _ := describe(name, help, nil)
	m <- prometheus.MustNewConstSummary(desc, uint64(t.Calls), t.Elapsed.Seconds(), map[float64]float64{0.5: t.P50.Seconds(), 0.99: t.P99.Seconds(), 0.999: t.P999.Seconds()})
}

func (m metrics) histogram(name, help string, h *meter.Histogram) {
	buckets := map[float64]uint64{}
	for limit, calls := range h.Below() {
		if limit >= time.Microsecond { // no call is quicker
			buckets[limit.Seconds()] = uint64(calls)
		}
	}
	desc, _ := describe(name, help, nil)
	m <- prometheus.MustNewConstHistogram(desc, uint64(h.Calls), h.Elapsed.Seconds(), buckets)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	m := metrics(out)
	status := c.core.Status()
	m.store(&status.Store)
	m.replication(&status.Store)
	if f := c.core.FailoverState(); f != nil {
		m.failover(f)
	}

	m.counter("store_fired_timers_total", "Timers that have been delivered.", status.FiredTimers)
	m.send(prometheus.GaugeValue, "store_timer_lag_seconds", "How long the next timer has been due.", status.TimersLate.Seconds(), nil)

	m.gauge("broker_connections", "Open connections.", status.Connections)
	m.gauge("broker_topics", "Topics, the broker's own included.", int64(c.core.TopicCount()))
	m.gauge("broker_parked_pulls", "Pulls that wait for a message.", status.ParkedPulls)
	m.gauge("broker_open_transactions", "Transactions that are neither committed nor rolled back.", int64(status.OpenTransactions))
	m.counter("broker_requests_total", "Requests received.", status.Requests)
	m.counter("broker_refusals_total", "Requests answered with an error.", status.Refusals)

	progress, err := c.core.Progress(context.Background())
	if err != nil {
		desc, _ := describe("group_lag_messages", "", nil)
		out <- prometheus.NewInvalidMetric(desc, err)
	}
	for of, messages := range progress.Lag {
		m.gauge("group_lag_messages", "Messages that a group has not handled, in the queues where it has an offset.", messages, "group", of.Group, "topic", of.Topic)
	}
	for of, seconds := range progress.LagSeconds {
		m.gauge("group_lag_seconds", "Age of the oldest message that a group has not handled.", seconds, "group", of.Group, "topic", of.Topic)
	}
	for group, count := range progress.DeadLetters {
		m.gauge("group_dead_letters", "Dead letters of any group, less those that were sent again.", count, "group", group)
	}
	for group, jobs := range progress.Jobs {
		m.gauge("group_leased_messages", "Messages that a group has leased now.", jobs.Leased, "group", group)
		m.gauge("group_retrying_messages", "Messages whose lease has failed, and that will come again.", jobs.Retrying, "group", group)
		m.gauge("group_dead_messages", "Dead letters of a group that leases, less those that were sent again.", jobs.Dead, "group", group)
	}
}

func (m metrics) store(s *engine.Stats) {
	m.gauge("store_writable", "1 while the store takes messages.", oneIf(s.WriteError == nil))
	m.gauge("store_log_start_offset", "Offset of the log's oldest byte.", s.LogStart)
	m.gauge("store_log_end_offset", "Offset after the log's newest byte.", s.Appended)
	m.gauge("store_unsynced_bytes", "Bytes of log that a power cut would lose.", s.Appended-s.Synced)
	m.gauge("store_replay_bytes", "Bytes of log that a recovery would read.", s.Appended-s.Checkpointed)
	m.gauge("store_queues", "Queues that have had a message.", int64(s.Queues))
	m.gauge("store_messages", "Messages that the queues hold.", s.Messages)
	m.gauge("store_delayed_messages", "Delayed messages that wait.", s.Delayed)
	m.gauge("store_timers", "Timers that wait, including the retries of leases.", s.Timers)
	m.gauge("store_disk_used_bytes", "Bytes in use on the log's disk.", s.DiskUsed)
	m.gauge("store_disk_free_bytes", "Bytes free on the log's disk.", s.DiskFree)
	m.counter("store_undeliverable_total", "Delayed, timed or leased messages that could not be delivered when their turn came.", s.Undeliverable)
	m.counter("store_expired_bytes_total", "Bytes of log that retention has removed.", s.ExpiredBytes)
	m.counter("store_forced_bytes_total", "Bytes of log removed early because the disk was full.", s.ForcedBytes)
	m.counter("store_failed_puts_total", "Puts that failed.", s.FailedPuts)
	m.latency("store_put_seconds", "Time of a put, since the start.", s.Puts)
	m.latency("store_get_seconds", "Time of a get, since the start.", s.Gets)
	m.histogram("store_put_duration_seconds", "Time of a put, with its wait for the sync and the replica.", &s.PutTimes)
	m.histogram("store_get_duration_seconds", "Time of a get, without its wait for messages.", &s.GetTimes)
	m.histogram("store_sync_duration_seconds", "Time that the disk takes to sync the log.", &s.SyncTimes)
	for topic, t := range s.PutsByTopic {
		m.counter("topic_put_messages_total", "Messages put.", t.Messages, "topic", topic)
		m.counter("topic_put_bytes_total", "Bytes of records put.", t.Bytes, "topic", topic)
	}
	for topic, t := range s.GetsByTopic {
		m.counter("topic_got_messages_total", "Messages read.", t.Messages, "topic", topic)
		m.counter("topic_got_bytes_total", "Bytes of records read.", t.Bytes, "topic", topic)
	}
	for group, t := range s.GetsByGroup {
		m.counter("group_got_messages_total", "Messages that a group has pulled.", t.Messages, "group", group)
	}
}

func (m metrics) replication(s *engine.Stats) {
	state := s.Replication
	if state.Role == engine.RoleReplica {
		m.gauge("replica_following", "1 while the replica is connected to its master and agrees with it.", oneIf(state.Following))
		m.gauge("replica_stopped", "1 once the replica has given up, as when it has diverged.", oneIf(state.Stopped))
		return
	}
	m.gauge("master_replicas", "Replicas that are connected.", int64(len(state.Replicas)))
	for _, replica := range state.Replicas {
		m.gauge("master_replica_lag_bytes", "Bytes of log that a replica has not confirmed.", max(s.Appended-replica.Confirmed, 0), "replica", replica.Addr.String())
	}
}

func (m metrics) failover(f *core.Failover) {
	m.gauge("broker_id", "The id that the controller has given the broker, or 0.", f.BrokerID)
	m.gauge("is_master", "1 while the broker leads its group.", oneIf(f.IsMaster))
	m.gauge("master_epoch", "The group's master epoch, which rises with every election.", int64(f.MasterEpoch))
	m.gauge("master_id", "The id of the group's master, or 0 while it has none.", f.MasterID)
	m.gauge("in_sync_replicas", "Brokers in the in-sync set, the master included.", int64(len(f.InSync)))
	m.gauge("confirm_offset", "Log offset up to which the whole in-sync set is known to have the log.", f.ConfirmOffset)
	m.gauge("controller_reached", "1 while the broker reaches a controller that leads.", oneIf(f.Leader != ""))
}
