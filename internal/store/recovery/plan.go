// Package recovery makes a store's files consistent with its commit log.
//
// Survey reads the store without changing it, and returns a Plan. Apply carries out a plan,
// and can be interrupted at any point. Opening, recovering, verifying and repairing are all
// built from these two steps. docs/recovery.md states the rules.
package recovery

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/consumequeue"
	"github.com/silo/silo/internal/store/journal"
	"github.com/silo/silo/internal/store/keyindex"
	"github.com/silo/silo/internal/store/segment"
	"github.com/silo/silo/internal/store/timerlog"
)

// Purpose determines how much a survey reads. Any survey falls back to reading the whole
// log if it finds that the tail is not enough.
type Purpose int

const (
	// ForReading surveys the unfinished tail, for a plan that is never applied.
	ForReading Purpose = iota
	// ForWriting surveys the unfinished tail, and the consume queues' files if there are few
	// queues.
	ForWriting
	// ForRecovering also checks every queue's files against its offset range.
	ForRecovering
	// ForRepairing checks every record, queue entry, key and JSON file.
	ForRepairing
)

// Settings says what to survey.
type Settings struct {
	Dir         checkpoint.Dir
	LogDirs     []string           // at least one
	Sizes       checkpoint.Sizes   // a zero size is detected from the files, or else is RocketMQ's default
	DelayLevels record.DelayLevels // if nil, the state's levels, or else RocketMQ's defaults
	Purpose     Purpose
	Locked      bool // the caller holds the directory's lock
	Restoring   bool // the caller is restoring the store, which has no queue files yet
	Progress    func(stage string, done, total int64)
	Control     *Control // nil unless the store is opened under a controller
	Source      *Source  // ForRepairing: where lost bytes come from, or nil
}

// Exit is how the last writer left the store.
type Exit string

// The values of Exit.
const (
	ExitNew     Exit = "new"
	ExitClean   Exit = "clean"
	ExitCrashed Exit = "crashed"
	ExitRunning Exit = "running"
)

// Plan is what a survey found, and what is to be done about it.
type Plan struct {
	Exit           Exit
	Writer         string // "silo", "rocketmq", or "" if unknown
	Records, Bytes int64  // how much of the log was checked
	Found          Found
	Findings       []*Finding
	// Damage is the first problem that only a repair may fix, or nil.
	Damage *fault.Corruption
	// Unsupported is the reason why Silo must not serve the store, or nil.
	Unsupported error

	// Unhealed is set if the Source leaves some damage. Apply then only heals.
	Unhealed bool

	// These fields describe the store as it will be opened. Apply updates them.
	Log       segment.Layout
	Tip       checkpoint.Tip
	State     checkpoint.State
	Delivered checkpoint.Delivered // the delay offsets as of Tip
	Queues    []consumequeue.Recovered
	Keys      keyindex.Backlog    // the keys that State.Index lacks; not set for ForReading
	Unindexed record.Spans        // ForReading: the parts of the log that State.Index lacks
	Timers    timerlog.Checkpoint // what RocketMQ's checkpoint can be believed to say about timers
	// TimersInRocksDB is set if the timer log may not be all that RocketMQ fires timers from.
	TimersInRocksDB bool
	IndexAhead      bool // the last index file may hold more than State.Index says

	salvage            []salvage         // copied to the quarantine first
	patches            []patch           // in log order
	patchIntent        *checkpoint.State // written before the patches, if they replace covers
	cut                record.Spans      // zeroed
	covers             []cover           // overwritten
	resize             []segment.Info    // set to the segment size, and created if missing
	remove             []string
	rewrite            record.Spans // rewritten unchanged, to make them durable
	resumed            record.Spans // what an unfinished recovery was overwriting
	configs            []configFix
	journals           []*journal.Contents
	fixTimerCheckpoint bool     // Timers differs from its file
	rebuild            *rebuild // nil if the state is usable and only the tail is replayed
}

// Found describes the store as the survey found it.
type Found struct {
	// The log offsets up to which the log, and its queues and index, were known
	// or guessed to be synced.
	Synced, Checkpointed int64
	LastTime             int64
	IndexFiles           int
}

// salvage is a range of a file to copy to the quarantine.
type salvage struct {
	path     string
	from, to int64
	name     string // in the quarantine
	finding  *Finding
}

// cover is a damaged span within one segment.
type cover struct {
	record.Span
	storeTime int64
	lastTime  int64 // see record.Record.CoveredUntil
}

// configFix saves a JSON file, or removes it and its backup if document is nil.
type configFix struct {
	path     string
	document *jsonfile.Object
}

func (fix configFix) discards() bool { return fix.document == nil }

// rebuild is the work on queues and index after a survey of the whole log.
type rebuild struct {
	queues     []queueFix
	queuesFrom int64 // the log offset of the first record whose entry is written
	indexFrom  int64 // the log offset of the first record whose keys are written
}

// queueFix is one queue's part of a rebuild.
type queueFix struct {
	consumequeue.Extent
	files       []segment.Info
	deleted     bool               // the queue's directory is removed too
	sound       bool               // the files are correct, and only need a sync
	from        int64              // the log offset from which its entries are written
	placeholder consumequeue.Entry // for lost offsets, if the queue has no intact entry
}
