package main

import (
	"os"
	"runtime/debug"
	"syscall"
)

// abortOnCrash makes a panic or a fatal error of the runtime, on any goroutine, end
// the process by SIGABRT. Go would exit with 2, which here means wrong usage, and
// after which packaging/silo.service does not restart the broker.
func abortOnCrash() {
	debug.SetTraceback("crash")
	// A core file holds messages and secret keys, and may fill the store's disk.
	// As with any Go program, GOTRACEBACK=crash asks for one.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // lowering a limit needs no privilege
	}
}
