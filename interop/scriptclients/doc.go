// Package scriptclients tests `silo serve` with RocketMQ's gRPC clients for Python
// and Node.js. The tests prepare brokers and check what they hold; the steps that
// use a client are in testdata, with the same names in both languages.
package scriptclients
