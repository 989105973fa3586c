package vfs

import (
	"errors"
	"runtime/debug"
)

// ErrFault says that the kernel could not supply a mapped page.
var ErrFault = errors.New("a mapped file was shortened, or its disk failed or is full")

// Guard runs access, and turns a fault on mapped memory into ErrFault where it
// would have killed the process. It covers the calling goroutine only. Any
// other panic passes through.
func Guard(access func() error) (err error) {
	defer endGuard(debug.SetPanicOnFault(true), &err)
	return access()
}

func endGuard(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = ErrFault
	default:
		panic(cause)
	}
}
