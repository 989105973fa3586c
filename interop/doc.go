// Package interop tests Silo against RocketMQ's own code. README.md describes
// the tests and the tools beside them.
package interop
