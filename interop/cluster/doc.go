// Package cluster tests `silo serve` in one cluster with RocketMQ's brokers and
// name servers: as master, as replica, and as one broker among others.
package cluster
