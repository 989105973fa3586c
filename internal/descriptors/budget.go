// Package descriptors divides the process's limit on open files (ulimit -n)
// among those who keep files and connections open, and takes idle files back
// when the descriptors run out all the same.
package descriptors

import (
	"math"
	"syscall"
)

// reserve is what no share may take. It is for the standard streams, the
// runtime, the listeners, the lock, the segments that are being written, and
// the files that are open for a moment to save state or to sync a directory.
const reserve = 40

// Budget is how many descriptors each use may hold at a time.
type Budget struct {
	// Files that a store keeps open for their next use.
	Segments, QueueFiles, IndexFiles int
	// Syncs is how many queue files a store syncs at once.
	Syncs int
	// HTTP, Replicas and TurnedAway are the connections to the HTTP port, those
	// of replicas, and those that are being told that the server is full.
	HTTP, Replicas, TurnedAway int
	// Connections is all that is left. It is for the clients of the whole process.
	Connections int
}

// Shares returns the budget for the limit that the process has now.
func Shares() Budget {
	// It fails only on a bad argument, and a limit of 0 gives the smallest shares.
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return divide(int(min(limit.Cur, math.MaxInt32)))
}

// divide gives every fixed share its full size from a limit of 4096 on.
func divide(limit int) Budget {
	small := min(max(limit/64, 2), 64)
	b := Budget{
		Segments: small, QueueFiles: 8 * small, IndexFiles: small, Syncs: min(small, 32),
		HTTP: small, Replicas: small, TurnedAway: small,
	}
	taken := reserve + b.Segments + b.QueueFiles + b.IndexFiles + b.Syncs + b.HTTP + b.Replicas + b.TurnedAway
	b.Connections = max(limit-taken, 8)
	return b
}
