package rocketmq

import (
	"context"
	"path/filepath"
	"time"
)

// KeyStride scatters the keys of [Store.Find]. It is a prime.
const KeyStride = 2_654_435_761

// Pace makes the puts of load from one writer at a fixed rate, and returns the
// 99.9th percentile of the times from when a put was due until it returned.
func (s *Store) Pace(load Load, perSecond int) (time.Duration, error) {
	return call[time.Duration](s.jvm, request{Op: "pace", Load: load, Count: perSecond})
}

// A BodyUse is what a reader does with each message's body.
type BodyUse string

const (
	// TouchBody reads the body's length and its first byte.
	TouchBody BodyUse = "touch"
	// CopyBody copies the body into a buffer that the reader reuses.
	CopyBody BodyUse = "copy"
	// CheckBody computes the body's CRC in place, and fails unless it is the record's.
	CheckBody BodyUse = "check"
)

// Consume times passes over the newest load.Messages, which must be a whole
// number of batches of 32 for each queue. It takes a batch from each queue in turn.
func (s *Store) Consume(load Load, passes int, use BodyUse) (time.Duration, error) {
	return call[time.Duration](s.jvm, request{Op: "consume", Load: load, Count: passes, Use: use})
}

// Find times load.Messages queries, and fails if one finds nothing. Query i is
// for the key numbered (load.First+i) * KeyStride mod among.
func (s *Store) Find(load Load, among int) (time.Duration, error) {
	return call[time.Duration](s.jvm, request{Op: "find", Load: load, Count: among})
}

// Flood returns once one writer has made the puts of load. The writer goes on
// for as many again, so that a Kill meets it at work.
func (s *Store) Flood(load Load) error {
	_, err := call[bool](s.jvm, request{Op: "flood", Load: load})
	return err
}

// Restart is [Open], then a put of load's first message and a get of it. It
// returns how long those took, without the launch of the JVM.
func Restart(ctx context.Context, dir string, config Config, load Load) (*Store, time.Duration, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, 0, err
	}
	j, err := startJVM(ctx, config.Version, config.JVMFlags, "silo.StoreDriver")
	if err != nil {
		return nil, 0, err
	}
	elapsed, err := call[time.Duration](j, request{Op: "restart", Dir: dir, Settings: config.Settings, Load: load})
	if err != nil {
		j.kill()
		return nil, 0, err
	}
	return &Store{j}, elapsed, nil
}
