// Package sql92 compares Silo's SQL92 filters with RocketMQ's rocketmq-filter, on random
// expressions and messages.
package sql92
