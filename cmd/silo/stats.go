package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/silo/silo"
	"github.com/silo/silo/internal/cli/display"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/vfs"
)

type statsJSON struct {
	Exit               silo.Exit      `json:"exit"`
	Writer             string         `json:"writer"`
	Messages           int64          `json:"messages"`
	Delayed            int64          `json:"delayed"`
	Timers             int64          `json:"timers"`
	Topics             int            `json:"topics"`
	Queues             int            `json:"queues"`
	FirstTimestamp     int64          `json:"firstTimestamp"`
	LastTimestamp      int64          `json:"lastTimestamp"`
	LogStart           silo.LogOffset `json:"logStart"`
	LogEnd             silo.LogOffset `json:"logEnd"`
	LogBytes           int64          `json:"logBytes"`
	SyncLagBytes       int64          `json:"syncLagBytes"`
	CheckpointLagBytes int64          `json:"checkpointLagBytes"`
	Segments           int            `json:"segments"`
	SegmentBytes       int64          `json:"segmentBytes"`
	QueueFileBytes     int64          `json:"queueFileBytes"`
	IndexFiles         int            `json:"indexFiles"`
	IndexSlots         int            `json:"indexSlots"`
	IndexEntries       int            `json:"indexEntries"`
	DiskUsedBytes      int64          `json:"diskUsedBytes"`
	DiskFreeBytes      int64          `json:"diskFreeBytes"`
}

func (a *app) statsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stats DIR",
		Short: "Show sizes, times, lag and how the store was last closed",
		Long: `Show what the store holds, its file sizes and how it was last closed.

The sync lag is the part of the log not known to be on disk. The checkpoint lag
is the part whose queue and index entries are not known to be on disk. If the log
is on several disks, the emptiest is shown.`,
		Example: `  silo stats ~/store`,
	}
	return a.onStore(command, 0, func(ctx context.Context, _ []string) error {
		return a.read(ctx, func(store *silo.Store) error {
			if err := a.printStats(store.Stats(), store.Recovery()); err != nil {
				return err
			}
			return brokenConfig(store.Recovery())
		})
	})
}

func (a *app) printStats(s silo.Stats, report silo.Report) error {
	after := func(offset silo.LogOffset) int64 { return int64(max(0, s.LogEnd-max(offset, s.LogStart))) }
	if a.json {
		return a.printJSON(statsJSON{
			Exit: report.Exit, Writer: report.Writer, Messages: s.Messages, Delayed: s.Delayed, Timers: s.Timers, Topics: s.Topics, Queues: s.Queues,
			FirstTimestamp: record.Millis(s.FirstTime), LastTimestamp: record.Millis(s.LastTime),
			LogStart: s.LogStart, LogEnd: s.LogEnd, LogBytes: after(s.LogStart),
			SyncLagBytes: after(s.Synced), CheckpointLagBytes: after(s.Checkpointed),
			Segments: s.Segments, SegmentBytes: s.SegmentBytes, QueueFileBytes: s.QueueFileBytes,
			IndexFiles: s.IndexFiles, IndexSlots: s.IndexSlots, IndexEntries: s.IndexEntries,
			DiskUsedBytes: s.DiskUsed, DiskFreeBytes: s.DiskFree,
		})
	}
	return a.printFields([][2]string{
		{"state", describeExit(report)},
		{"holds", fmt.Sprintf("%s in %s of %s",
			display.Count(s.Messages, "message"), display.Count(s.Queues, "queue"), display.Count(s.Topics, "topic"))},
		{"delayed", display.Count(s.Delayed, "message") + " not yet delivered"},
		{"timers", a.describeTimers(s.Timers)},
		{"oldest", display.Time(s.FirstTime)},
		{"newest", display.Time(s.LastTime)},
		{"commit log", fmt.Sprintf("%s, from offset %d to %d", display.Bytes(after(s.LogStart)), s.LogStart, s.LogEnd)},
		{"segments", fmt.Sprintf("%d, of %s each", s.Segments, display.Bytes(s.SegmentBytes))},
		{"queue files", display.Count(s.QueueFileBytes, "byte") + " each"},
		{"index files", fmt.Sprintf("%d, of %d slots and %d entries each", s.IndexFiles, s.IndexSlots, s.IndexEntries)},
		{"sync lag", display.Bytes(after(s.Synced))},
		{"checkpoint lag", display.Bytes(after(s.Checkpointed))},
		{"disk", describeDisk(vfs.Space{Used: s.DiskUsed, Free: s.DiskFree})},
	})
}

func (a *app) describeTimers(count int64) string {
	if count < 0 {
		return "unknown, because that takes a long read of the log, or it is damaged; to list them, run: " + a.commandLine("silo get") + " --waiting"
	}
	return display.Count(count, "message") + " not yet delivered"
}

func describeDisk(space vfs.Space) string {
	if space == (vfs.Space{}) {
		return "unknown"
	}
	return fmt.Sprintf("%d%% in use, %s free", space.Percent(), display.Bytes(space.Free))
}
