// Package dashboard makes the calls of rocketmq-dashboard against `silo serve`, through the
// admin library that the dashboard uses. It has only tests.
package dashboard
