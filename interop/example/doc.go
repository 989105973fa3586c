// Package example shows a Go test that starts a broker of its own for
// apache/rocketmq-client-go. Its test file is meant to be copied.
package example
