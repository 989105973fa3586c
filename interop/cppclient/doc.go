// Package cppclient tests `silo serve` with RocketMQ's C++ client library, through
// the Python package in which Apache ships it for Linux on amd64.
package cppclient
