// Package inside gives the broker the few parts of a store that are not worth a
// place in the public API, where everything is kept for good.
package inside

import (
	"time"

	"github.com/silo/silo/internal/checkpoint"
	"github.com/silo/silo/internal/dispatch"
	"github.com/silo/silo/internal/fetch"
)

// Parts is those of a store that is open for writing.
type Parts struct {
	Dir    checkpoint.Dir
	Source fetch.Source
	// Dispatcher is for its state, and for what a replica learns beside the log.
	Dispatcher *dispatch.Dispatcher
	// DelayLevels and MaxBodyBytes are what the store's options have come to.
	DelayLevels  []time.Duration
	MaxBodyBytes int
	// WriteError says why puts are refused, or a replica has stopped, at less cost
	// than the store's Stats.
	WriteError func() error
	// Following reports whether a replica is connected to its master, and agrees with it.
	Following func() bool
}

// Of returns the parts of a *silo.Store. That package sets it.
var Of func(store any) Parts
