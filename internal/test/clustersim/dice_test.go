package clustersim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// dice is seeded randomness that goroutines can share.
type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

// The streams of a seed. Each actor has its own, so that the faults don't depend on how much the clients got done.
const (
	setupStream = iota
	faultStream
	clientStream
	nodeStream // plus the node's number
)

func newDice(seed, stream uint64) *dice { return &dice{rand: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.IntN(n)
}

func (d *dice) oneIn(n int) bool { return d.below(n) == 0 }

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.below(int(limit) + 1)) }

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }
