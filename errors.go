package silo

import (
	"errors"

	"github.com/silo/silo/internal/fault"
)

// Test for these with [errors.Is]. The error's own text gives the cause and how to fix it.
var (
	// ErrLocked means that a broker or another Store has the directory open for writing.
	ErrLocked = fault.ErrLocked
	// ErrNoStore means that a directory holds something other than a store, or
	// that there is none to read.
	ErrNoStore = fault.ErrNoStore
	// ErrUnsupported means that a store or a message uses a part of RocketMQ
	// that Silo does not have.
	ErrUnsupported = fault.ErrUnsupported
	// ErrInvalid means that a message, an option or another argument is wrong.
	ErrInvalid = fault.ErrInvalid

	// ErrMaybeStored marks a failed put whose message may still be in the
	// store, for example after a timeout. A put that fails in any other way has
	// stored nothing and has taken no offset.
	ErrMaybeStored = fault.ErrMaybeStored
	// ErrDiskFull means that puts are refused until the disk has room.
	ErrDiskFull = fault.ErrDiskFull
	// ErrReadOnly means that the store was opened with [Options.ReadOnly], or is a replica.
	ErrReadOnly = fault.ErrReadOnly
	// ErrClosed means that [Store.Close] has been called.
	ErrClosed = fault.ErrClosed

	// ErrExpired means that an offset lies before the oldest message.
	ErrExpired = fault.ErrExpired
	// ErrNotFound means that there is no message at an offset, or with an id.
	ErrNotFound = fault.ErrNotFound

	// ErrTooLate means that [Store.Recall] has found no timer that still waits.
	ErrTooLate = fault.ErrTooLate
	// ErrLeaseEnded means that a [Job] is no longer the caller's: its lease has run out, or
	// it has already been acknowledged or retried.
	ErrLeaseEnded = fault.ErrLeaseEnded
)

// CorruptionError reports that stored bytes are not what was written.
type CorruptionError struct {
	File   string
	Offset int64 // within File
	Reason string
	Cure   string // the command that fixes it, such as "silo repair"
}

func (e *CorruptionError) Error() string { return (*fault.Corruption)(e).Error() }

// exported lets [errors.As] find a CorruptionError where the internal packages
// have reported damage. Every error passes through it on its way out.
func exported(err error) error {
	if err == nil {
		return nil
	}
	corruption, ok := errors.AsType[*fault.Corruption](err)
	switch {
	case !ok:
		return err
	case err.Error() == corruption.Error():
		return (*CorruptionError)(corruption)
	}
	return fault.New((*CorruptionError)(corruption), "%w", err)
}
