package silo

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/engine"
	"github.com/silo/silo/internal/store/retention"
)

// FlushMode decides what an acknowledged message survives.
type FlushMode int

const (
	// FlushSync acknowledges a message once it is on the disk, so that it
	// survives a power cut. Concurrent puts share one sync. Readers see only
	// what is on the disk.
	FlushSync FlushMode = iota
	// FlushAsync acknowledges a message once the kernel has it. It survives the
	// death of the process, but a power cut loses the last FlushInterval or so.
	FlushAsync
	// FlushBuffered acknowledges a message once it is in this process's memory.
	// Even the death of the process loses the last FlushInterval or so.
	FlushBuffered
)

// Options specifies how to open a store. The zero Options, and nil, are the safe ones.
type Options struct {
	// ReadOnly opens the store as it is at that moment, takes no lock and
	// changes no file. It works on a directory that is in use, or has crashed. Only
	// [Store.Follow] and [Store.FollowLog] see what is put later.
	ReadOnly bool

	// Flush decides what an acknowledged message survives: by default, a power cut.
	Flush FlushMode
	// FlushInterval is the longest time between the starts of two syncs of the log,
	// while the disk keeps up, unless Flush is FlushSync. Under load they come
	// sooner. The default is half a second.
	FlushInterval time.Duration
	// SyncTimeout is how long a put waits for its sync before it fails with
	// [ErrMaybeStored]. By default only its context ends the wait.
	SyncTimeout time.Duration

	// The sizes of the files. An existing store keeps its own, and a value here
	// that contradicts them is an error. For a new one the defaults are
	// RocketMQ's: 1 GiB, 6,000,000 bytes, 5,000,000 slots, 20,000,000 entries.
	SegmentBytes   int64
	QueueFileBytes int64 // a multiple of 20
	IndexSlots     int
	IndexEntries   int
	// LogDirs is where the log is, if not in commitlog/ under the store's
	// directory. New segments go to each in turn.
	LogDirs []string

	// MaxBodyBytes bounds a message's body. The default is 4 MiB.
	MaxBodyBytes int
	// StoreHost is the address written into each record and message id. The
	// default is 127.0.0.1:10911.
	StoreHost netip.AddrPort
	// DelayLevels is the delay of each level, from level 1. The default is the
	// table that the store has had, or else RocketMQ's: 1s 5s 10s 30s 1m 2m 3m
	// 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h.
	DelayLevels []time.Duration

	// Retention decides which messages expire. By default none do.
	Retention Retention
	// Puts fail with [ErrDiskFull] while the log's disk has less than MinFreeBytes
	// free, or more than FullPercent in use. By default 64 MiB stay free, or a
	// twentieth of a small disk, and there is no percentage.
	MinFreeBytes int64
	FullPercent  int
	// Replication makes the store a master or a replica. [Store.SetReplication] changes it.
	Replication Replication

	// Paused turns off the background work that changes the store's messages: it
	// neither delivers delayed or timed ones nor applies Retention. [Store.Receive] is refused.
	Paused bool

	// OnArrival is called for each message that becomes readable while the store
	// is open, in log order and from one goroutine. It blocks no put, so it can
	// fall behind, and Close drops the calls that are still to come. It must not call
	// Close. To miss nothing, use [Store.FollowLog].
	OnArrival func(Receipt)
	// Logger records what recovery and retention did, when writing fails, and
	// a status line each minute while there is traffic. By default nothing
	// is logged.
	Logger *slog.Logger
	// Progress is called, from one goroutine at a time, as recovery reads the
	// log. done and total are bytes, and a stage ends with both equal.
	Progress func(stage string, done, total int64)
}

func (o *Options) internal() engine.Options {
	if o == nil {
		return engine.Options{}
	}
	options := engine.Options{
		ReadOnly: o.ReadOnly, Paused: o.Paused,
		Flush: commitlog.Mode(o.Flush), FlushInterval: o.FlushInterval, SyncTimeout: o.SyncTimeout,
		SegmentBytes: o.SegmentBytes, QueueFileBytes: o.QueueFileBytes, IndexSlots: o.IndexSlots, IndexEntries: o.IndexEntries, LogDirs: o.LogDirs,
		MaxBodyBytes: o.MaxBodyBytes, StoreHost: o.StoreHost, DelayLevels: o.DelayLevels,
		Retention: retention.Rule(o.Retention), MinFreeBytes: o.MinFreeBytes, FullPercent: o.FullPercent, Replication: o.Replication.internal(),
		Logger: o.Logger, Progress: o.Progress,
	}
	if onArrival := o.OnArrival; onArrival != nil {
		options.OnArrival = func(r record.Record) { onArrival(newRecord(r).Receipt()) }
	}
	return options
}
