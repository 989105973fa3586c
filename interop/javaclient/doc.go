// Package javaclient tests `silo serve` with RocketMQ's Java client. The
// scenarios are in src/server/*/silo/client.
package javaclient
