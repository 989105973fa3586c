package writer

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/record"
	"github.com/silo/silo/internal/store/checkpoint"
)

// recordNeeds calls recordUse for each service that a batch needs.
func (d *Dispatcher) recordNeeds(b *Batch) error {
	for service, needed := range b.needs {
		if !needed || d.State().Uses[service].Used {
			continue
		}
		d.mu.Lock()
		held := d.held
		d.mu.Unlock()
		if held {
			return ErrCopying
		}
		if err := d.recordUse(record.Service(service)); err != nil {
			return err
		}
	}
	return nil
}

// recordUse durably records that the log may have a service's records. That must come
// before the first of them, so that an older release refuses the directory.
func (d *Dispatcher) recordUse(service record.Service) error {
	if d.State().Uses[service].Used {
		return nil
	}
	// Close takes this lock, so the state is never written after the directory is released.
	d.markMu.Lock()
	defer d.markMu.Unlock()
	d.mu.Lock()
	closed := d.closed
	d.mu.Unlock()
	if closed {
		return fault.ErrClosed
	}
	err := d.updateWithRoom(func(state *checkpoint.State) {
		if !state.Uses[service].Used {
			// No recovery cuts the log before the mark, so this stays a record boundary.
			state.Uses[service] = checkpoint.Use{Used: true, Since: state.Mark.End}
		}
	})
	if fault.Shortage(err) {
		return fault.Paused(err)
	}
	return err
}
