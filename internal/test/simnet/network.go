// Package simnet is TCP in memory, for tests that run in a [testing/synctest] bubble. A test
// starts processes on hosts, gives each to a server with hooks.WithNetwork, and then delays,
// drops or resets what passes between them. Nothing here touches a real socket.
//
// Every wait is on a [sync.Cond], so the bubble's clock moves on while a goroutine waits.
// Writes never wait: there is no flow control, and no keep-alive either.
package simnet

import (
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Network connects hosts. It is safe for concurrent use.
type Network struct {
	seed    uint64
	latency time.Duration

	mu    sync.Mutex // guards the network and all of its processes, listeners and connections
	hosts map[netip.Addr]*Process
	links map[[2]netip.Addr]*link
	ports map[netip.Addr]uint16 // the last port that each host has chosen
}

// New returns a network on which a packet takes up to latency, and one in a hundred takes up to
// ten times as long. The seed decides how long.
func New(seed uint64, latency time.Duration) *Network {
	return &Network{
		seed: seed, latency: latency,
		hosts: map[netip.Addr]*Process{}, links: map[[2]netip.Addr]*link{}, ports: map[netip.Addr]uint16{},
	}
}

// link is one direction between two hosts.
type link struct {
	random       *rand.Rand // its own, so that traffic elsewhere does not change its latencies
	holds, drops int
	senders      []*conn // those with packets on the link
}

func (n *Network) link(from, to netip.Addr) *link {
	key := [2]netip.Addr{from, to}
	if n.links[key] == nil {
		hash := fnv.New64a()
		_, _ = hash.Write(append(from.AsSlice(), to.AsSlice()...)) // it never fails
		n.links[key] = &link{random: rand.New(rand.NewPCG(n.seed, hash.Sum64()))}
	}
	return n.links[key]
}

func (n *Network) delay(l *link) time.Duration {
	limit := n.latency
	if l.random.IntN(100) == 0 {
		limit *= 10
	}
	return time.Duration(l.random.Int64N(int64(limit) + 1))
}

// Hold keeps back what one host sends to another. After release it arrives late, but whole and
// in order, as TCP delivers it after a short outage. Holds may overlap.
func (n *Network) Hold(from, to netip.Addr) (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.link(from, to)
	l.holds++
	return sync.OnceFunc(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if l.holds--; l.holds == 0 {
			for _, c := range l.senders {
				c.timer.Reset(n.delay(l))
			}
		}
	})
}

// Drop loses what one host sends to another until restore is called. A stream has no gaps, so a
// connection that loses a packet stays silent in that direction for good. Neither end is told.
// Drops may overlap.
func (n *Network) Drop(from, to netip.Addr) (restore func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.link(from, to)
	l.drops++
	for _, c := range slices.Clone(l.senders) {
		c.mute()
	}
	return sync.OnceFunc(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		l.drops--
	})
}

// Reset breaks the connections between two hosts at both ends. What has not been read is lost.
func (n *Network) Reset(a, b netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ends := range [][2]netip.Addr{{a, b}, {b, a}} {
		if p := n.hosts[ends[0]]; p != nil {
			for _, c := range p.conns {
				if c.remote.Addr() == ends[1] {
					c.mute()
					c.fail(syscall.ECONNRESET)
				}
			}
		}
	}
}
