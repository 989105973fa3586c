package wire

import (
	"errors"

	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/budget"
)

// coded gives the refusals that the front ends share their response codes.
func coded(err error) error {
	switch {
	case errors.Is(err, budget.ErrShort), errors.Is(err, gate.ErrFull):
		return Errorf(SystemBusy, "%v", err)
	case errors.Is(err, gate.ErrPlainText):
		return Errorf(NoPermission, "%v", err)
	}
	return err
}

// shed closes the connection if it holds memory, and its client has stopped reading.
func (p *Peer) shed() {
	if p.claimed.Load() > 0 && p.out.writing.stalled() {
		p.cancel(budget.ErrStalled)
		_ = p.socket.Close()
	}
}

// claim is memory that is held for a connection. It is not safe for concurrent use.
type claim struct {
	peer  *Peer
	bytes int64
}

// wait grows the claim to at least the given size. It releases what it holds before it waits.
func (c *claim) wait(bytes int) error {
	memory := c.peer.server.memory
	wanted := memory.Clamp(bytes)
	if wanted <= c.bytes {
		return nil
	}
	c.release()
	if err := memory.Take(c.peer.ctx, wanted); errors.Is(err, budget.ErrShort) {
		return coded(err)
	} else if err != nil {
		return errClosing
	}
	c.count(wanted)
	return nil
}

// resize sets the claim to the given size, and never waits. If the memory is not
// available, it changes nothing and returns false.
func (c *claim) resize(bytes int) bool {
	memory := c.peer.server.memory
	more := memory.Clamp(bytes) - c.bytes
	if more < 0 {
		memory.Add(more)
	} else if more > 0 && !memory.TryTake(more) {
		return false
	}
	c.count(more)
	return true
}

func (c *claim) release() { c.resize(0) }

func (c *claim) count(more int64) {
	if more != 0 {
		c.bytes += more
		c.peer.claimed.Add(more)
	}
}
