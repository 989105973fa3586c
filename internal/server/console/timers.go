package console

import (
	"github.com/silo/silo/internal/server/acl"
	"github.com/silo/silo/internal/server/core"
)

func showTimers(r *request) error   { return r.showScan(r.timerScan(), "Timers") }
func exportTimers(r *request) error { return r.export(r.timerScan(), "timers") }

func (r *request) timerScan() *scan {
	s := r.newScan("timers", func(selection core.Selection, paging core.Paging) (batch, error) {
		list, err := r.core.ListTimers(r.ctx, r.from, core.TimersRequest{Topic: r.text("topic"), Selection: selection, Paging: paging})
		b := batch{Step: list.Step, Total: list.Total}
		for _, t := range list.Timers {
			b.Rows = append(b.Rows, scanRow{Message: t.Message, Selectable: t.Recallable && r.core.MayRecallTimers(r.from, t.Message.Topic) == nil, DelayLevel: t.DelayLevel})
		}
		return b, err
	})
	topic := r.text("topic")
	s.MayAct = r.mayOnSome(acl.TopicType, acl.Publish) && (topic == "" || r.core.MayRecallTimers(r.from, topic) == nil)
	return s
}

func recallTimers(r *request) error {
	picks, err := r.picks("timer")
	if err != nil {
		return err
	}
	back := r.timerScan().With()
	if !r.confirmed() {
		return r.confirm(confirmation{Title: "Recall " + count(len(picks), "timer") + "?", Button: "Recall", Cancel: back, Effects: []string{
			describePicks(picks),
			"A recalled message is never delivered. This can't be undone, so export it first if you may want to send it again.",
			"A timer that fires before you confirm is delivered, and the next page says so.",
		}})
	}
	outcomes, err := actOn(picks, "It is recalled, and will not be delivered to %s.", func(logOffsets []int64) (core.MessageOutcomes, error) {
		return r.core.RecallTimers(r.ctx, r.from, core.RecallRequest{LogOffsets: logOffsets})
	})
	if err != nil {
		return err
	}
	return r.showOutcomes("Recall of "+count(len(picks), "timer"), back, outcomes)
}
