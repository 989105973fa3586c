// Package controller tests automatic failover with RocketMQ 5.5.0: Silo's brokers under
// RocketMQ's controller, RocketMQ's brokers under Silo's, and groups that have both kinds.
package controller
