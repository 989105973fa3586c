package recovery

import (
	"context"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/store/timerlog"
	"github.com/silo/silo/internal/vfs"
)

// Timers and leases load their state from the recovered log. This file prepares what they
// need for that.

// crashMargin is more of its timers' time than RocketMQ fires between two syncs of the log.
const crashMargin = 10 * time.Minute

// planTimers limits RocketMQ's checkpoint for timers to what the log bears out. A crash
// or a slave's lag can leave it ahead, and a timer that it wrongly counted as fired would be lost.
func (s *surveyor) planTimers(context.Context) error {
	var saved timerlog.Checkpoint
	if err := s.Dir.ReadFields(timerlog.CheckpointFile, &saved); err != nil {
		return err
	}
	believed, end := saved, s.tracks.end(record.TimerQueue)
	believed.QueueOffset, believed.MasterOffset = min(saved.QueueOffset, end), min(saved.MasterOffset, end)
	if believed != saved && !s.live {
		s.plan.addFinding(kindOffsetAhead, fault.CureRecover, s.Dir.Join(timerlog.CheckpointFile), 0,
			"RocketMQ's timers are at offset %d of their queue, which ends at %d, and are moved back", max(saved.QueueOffset, saved.MasterOffset), end)
	}
	if (!s.trusted || s.cutsBelowMark()) && end > 0 {
		// The log has no fired copy of a timer that was due after its last record, and may
		// lack some from just before. Whether those have fired is then found from the log.
		believed.ReadTime = min(saved.ReadTime, timerlog.SecondOf(s.plan.Tip.Time-time.Second.Milliseconds()))
		if s.crashed() || s.cutsBelowMark() {
			believed.ReadTime -= crashMargin.Milliseconds()
		}
		believed.ReadTime = max(believed.ReadTime, 0)
	}
	s.plan.Timers, s.plan.fixTimerCheckpoint = believed, believed != saved
	return nil
}

// fixTimers must run before any append, which could give the queue offsets a new meaning.
func (a *applier) fixTimers(context.Context) error {
	if !a.fixTimerCheckpoint {
		return nil
	}
	return a.Dir.WriteFields(timerlog.CheckpointFile, vfs.ReadWrite, a.Timers)
}

// planUses decides from where each service reads the log.
func (s *surveyor) planUses(context.Context) error {
	uses := &s.plan.State.Uses
	*uses = s.saved.Uses
	for service, found := range [record.ServiceCount]bool{record.Timers: s.tracks.end(record.TimerQueue) > 0, record.Leases: s.leases} {
		use := &uses[service]
		if !use.Used && !found {
			continue
		} else if !use.Used {
			*use = checkpoint.Use{Used: true, Since: s.start}
		}
		if s.plan.Writer == "rocketmq" {
			use.Since = s.start
			if record.Service(service) == record.Leases {
				// RocketMQ may have moved any consumer offset, so only its file counts.
				use.Since = s.plan.Tip.End
			}
		}
		if hole, inside := s.holes.Find(use.Since); inside {
			use.Since = hole.From // it stays a record boundary if the true records come back
		}
		use.Since = min(use.Since, s.plan.Tip.End)
	}
	if s.plan.Writer == "rocketmq" || len(s.plan.covers) > 0 || s.cutsBelowMark() {
		s.plan.State.NextGeneration()
	}
	return nil
}
