// Package goclient tests `silo serve` with apache/rocketmq-client-go, unmodified.
package goclient
