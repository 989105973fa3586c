// Package fault holds the errors that cross package boundaries. The root
// package exports them and documents when each is returned.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

// The classes of error that callers test for.
var (
	ErrClosed      = errors.New("the store is closed")
	ErrDiskFull    = errors.New("the disk is full")
	ErrExpired     = errors.New("expired")
	ErrInvalid     = errors.New("invalid argument")
	ErrLeaseEnded  = errors.New("the lease has ended")
	ErrLocked      = errors.New("the store is locked")
	ErrMaybeStored = errors.New("the message may have been stored")
	ErrNoStore     = errors.New("not a store")
	ErrNotFound    = errors.New("not found")
	ErrReadOnly    = errors.New("the store is open for reading only")
	ErrTooLate     = errors.New("too late to recall")
	ErrUnsupported = errors.New("not supported")
)

// The reasons why a sync master does not acknowledge a put.
var (
	ErrNoReplica   = errors.New("no replica is following")
	ErrSlowReplica = errors.New("the replica is slow")
	// ErrUnconfirmed is for a write under a controller that the in-sync set has not confirmed, and that a new master may lack.
	ErrUnconfirmed = errors.New("not confirmed by the in-sync replicas")
)

// New returns an error that matches class. Its text is only the formatted message,
// without the text of class, so that it reads as one sentence.
func New(class error, format string, args ...any) error {
	return &classError{class: class, cause: fmt.Errorf(format, args...)}
}

// Invalid is New(ErrInvalid, ...).
func Invalid(format string, args ...any) error { return New(ErrInvalid, format, args...) }

type classError struct{ class, cause error }

func (e *classError) Error() string   { return e.cause.Error() }
func (e *classError) Unwrap() []error { return []error{e.class, e.cause} }

// ErrEnded means that a store accepts no more writes until it is reopened.
var ErrEnded = errors.New("writing has ended")

var (
	errSyncFailed   = errors.New("a sync has failed")
	errNoDescriptor = errors.New("there is no free descriptor")
)

// permanent reports whether err will persist even if a shortage caused it.
func permanent(err error) bool { return errors.Is(err, ErrEnded) || errors.Is(err, errSyncFailed) }

// NoSpace reports whether err will go away once the disk has room.
func NoSpace(err error) bool {
	return (errors.Is(err, ErrDiskFull) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && !permanent(err)
}

// NoDescriptor reports whether err will go away once fewer files are open.
func NoDescriptor(err error) bool {
	return (errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)) && !permanent(err)
}

// Shortage reports whether err is a lack of space or of descriptors.
func Shortage(err error) bool { return NoSpace(err) || NoDescriptor(err) }

// Paused returns the error for a store that accepts no writes during a Shortage. Its
// text tells the user how to end the shortage.
func Paused(cause error) error {
	switch {
	case errors.Is(cause, ErrDiskFull), errors.Is(cause, errNoDescriptor):
		return cause // its text already has the advice
	case NoSpace(cause):
		return New(ErrDiskFull, "the disk is full; free some space, and writing resumes automatically: %w", cause)
	}
	return New(errNoDescriptor, "raise the limit on open files (ulimit -n); writing resumes once there are enough descriptors: %w", cause)
}

// Ended returns the error for a store that has stopped accepting writes because of cause.
func Ended(cause error) error {
	if errors.Is(cause, ErrEnded) {
		return cause
	}
	return New(ErrEnded, "the store takes no writes until it is opened again: %w", cause)
}

// SyncFailed wraps the error of a sync so that NoSpace is false for it. Whatever the cause,
// the kernel may have dropped the pages, and freeing space will not bring them back.
func SyncFailed(err error) error {
	if NoSpace(err) {
		return New(errSyncFailed, "%w", err)
	}
	return err
}

// The commands that fix a damaged store.
const (
	CureRecover = "silo recover"
	CureRepair  = "silo repair"
)

// Corruption is the error for stored bytes that differ from what was written.
type Corruption struct {
	File   string
	Offset int64 // within File
	Reason string
	Cure   string // "" for a file outside any store
}

func (e *Corruption) Error() string {
	text := fmt.Sprintf("%s is damaged at byte %d: %s", e.File, e.Offset, e.Reason)
	if e.Cure != "" {
		text += "; run `" + e.Cure + "`"
	}
	if e.Cure == CureRepair {
		text += ", with `--from` if you have a backup or a replica"
	}
	return text
}
