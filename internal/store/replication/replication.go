// Package replication copies the commit log with RocketMQ's default protocol, as a
// master or as a replica. Only log bytes are sent, over plain TCP:
//
//	replica to master:  offset (8)
//	master to replica:  offset (8) | length (4) | bytes
//
// A replica's first offset is where to start, and 0 means the master's last segment.
// Each later offset confirms how much it has received. A frame without bytes is a
// heartbeat. The protocol has no way to refuse a request, but a replica drops the
// connection if a frame's offset is not the one that it expects.
//
// Under a controller the frames also carry epochs and the confirm offset: see epochs.go.
package replication

import (
	"encoding/binary"
	"log/slog"
	"sync"
	"time"

	"github.com/silo/silo/internal/store/commitlog"
	"github.com/silo/silo/internal/store/writer"
	"github.com/silo/silo/internal/test/hooks"
)

const (
	reportBytes = 8
	headBytes   = 12
	// frameBytes is the most that Silo sends in one frame. RocketMQ accepts up to 4 MiB.
	frameBytes = 256 << 10
)

var be = binary.BigEndian

// Config is the configuration of a master or a replica.
type Config struct {
	Log        *commitlog.Log
	Dispatcher *writer.Dispatcher
	// A master that has sent nothing for Heartbeat sends an empty frame. Either
	// side drops a connection on which it has received nothing for Silence.
	Heartbeat, Silence time.Duration
	Network            hooks.Network
	Logger             *slog.Logger
}

// lastError holds the most recent error, so that it is logged only once, however often
// the other side reconnects and causes it again.
type lastError struct {
	mu  sync.Mutex
	err error
}

// set stores err, and reports whether it differs from the previous error.
func (e *lastError) set(err error) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	changed := (err == nil) != (e.err == nil) || err != nil && err.Error() != e.err.Error()
	e.err = err
	return changed
}

func (e *lastError) get() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}
