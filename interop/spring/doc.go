// Package spring tests `silo serve` with RocketMQ's two Spring Boot starters, each in a
// small application under testdata/.
package spring
