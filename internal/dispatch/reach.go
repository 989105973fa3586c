package dispatch

import "github.com/silo/silo/internal/checkpoint"

// RecordReach durably records that the log has its segments up to end. It runs
// under the append lock, so no change to the state may take that.
func (d *Dispatcher) RecordReach(end int64) error {
	return d.updateWithRoom(func(state *checkpoint.State) { state.Reach = max(state.Reach, end) })
}
