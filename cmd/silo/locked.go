package main

import (
	"github.com/silo/silo/internal/store/checkpoint"
	"github.com/silo/silo/internal/vfs"
)

// explainLock says how to do a command's job while a broker has the directory.
func (a *app) explainLock(command string) {
	holder, _ := checkpoint.Dir{FS: vfs.OS, Path: a.dir}.Holder() // if it can't be read, the advice is that for Silo
	switch {
	case command == "put" && holder.RocketMQ:
		a.console.Note("RocketMQ has the directory; to send a message to it, run: mqadmin sendMessage -t TOPIC -p TEXT")
	case command == "put":
		a.console.Note("to send a message to a running broker, run: silo admin send TOPIC --body TEXT")
	case command == "serve":
		a.console.Note("to see the broker that is running, run: silo admin cluster")
	default:
		a.console.Note("the broker must be stopped for %s; while it runs, check its health with: silo admin cluster", command)
	}
}
