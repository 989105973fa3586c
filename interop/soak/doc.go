// Package soak keeps a master, its replica and rocketmq-client-go at work for as
// long as -duration says, while files roll and expire all the time.
package soak
