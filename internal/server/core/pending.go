package core

import (
	"context"
	"errors"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/store/engine"
)

// submitTimeout is how long a write waits for a store that is behind with its disk.
const submitTimeout = 5 * time.Second

// Pending is a write that has its place in the log, and is not acknowledged yet.
// The zero Pending is a request that had nothing to write.
type Pending struct {
	write engine.Pending
	// Blocks is true if waiting takes a sync or a replica's confirmation. A front end
	// should then wait on another goroutine, so that pipelined writes share their syncs.
	Blocks bool
}

// submit runs a write within submitTimeout.
func (c *Core) submit(ctx context.Context, write func(context.Context) (engine.Pending, error)) (Pending, error) {
	if err := c.checkInSync(); err != nil {
		return Pending{}, err
	}
	bounded := &lazyTimeout{parent: ctx, deadline: time.Now().Add(submitTimeout)}
	defer bounded.release()
	pending, err := write(bounded)
	if err != nil {
		return Pending{}, writeError(err)
	}
	options := c.store.Options()
	return Pending{pending, options.Flush == engine.FlushSync || options.Replication.Role == engine.RoleSyncMaster || c.store.Controlled()}, nil
}

// Wait returns when the write is as safe as the store promises. It is for requests
// whose responses can't carry a warning. A slow disk is an error for them. A missing
// replica is not, because a replica adopts the master's offsets only once it has the
// log that they rely on. Under a controller it is, with fault.ErrUnconfirmed: the client
// may take its offsets to the next master.
func (p Pending) Wait() error {
	warning, err := p.wait()
	if errors.Is(warning, ErrSlowDisk) {
		return writeError(warning)
	}
	return err
}

func (p Pending) wait() (warning, err error) {
	// The store's own timeout bounds this, so a broker that is stopping still answers.
	switch err := p.write.Wait(context.Background()); {
	case err == nil, errors.Is(err, fault.ErrNoReplica), errors.Is(err, fault.ErrSlowReplica):
		return err, nil
	case errors.Is(err, context.DeadlineExceeded):
		return fault.New(ErrSlowDisk, "%w", err), nil
	default:
		return nil, writeError(err)
	}
}
