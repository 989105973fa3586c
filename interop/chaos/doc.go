// Package chaos kills, pauses and partitions three controllers and three brokers under
// RocketMQ's Java clients, and checks that no message is lost. It has only tests.
package chaos
