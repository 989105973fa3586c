package controller

import "errors"

// ErrNotLeader means that the request belongs at another node. A change that fails with it,
// or with an error of no kind at all, may still take effect.
var ErrNotLeader = errors.New("this controller is not the leader")

// The kinds of refusal. A request that is refused with one of them has changed nothing, and never will,
// except that an election that ends with ErrNoCandidate clears a dead master.
var (
	ErrUnknownGroup  = errors.New("the group is unknown")
	ErrUnregistered  = errors.New("the broker is not registered")
	ErrIDTaken       = errors.New("the broker id is taken")
	ErrNotMaster     = errors.New("the broker is not the master")
	ErrMasterEpoch   = errors.New("the master epoch is out of date")
	ErrSetEpoch      = errors.New("the in-sync set's epoch is out of date")
	ErrUnknownMember = errors.New("a member of the in-sync set is unknown")
	ErrDeadMember    = errors.New("a member of the in-sync set is not alive")
	ErrBadSet        = errors.New("the in-sync set can't be changed in that way")
	ErrMasterAlive   = errors.New("the master is alive")
	ErrNoCandidate   = errors.New("no broker can be elected")
	ErrNotForgotten  = errors.New("the brokers can't be forgotten")
)
