package main

import (
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// crashVariable gives the command a bug, which SIGUSR1 sets off on a goroutine of its own.
const crashVariable = "SILO_TEST_CRASH"

var crashes = map[string]func(){
	"panic: a bug":                  func() { panic("a bug") },
	"nil pointer dereference":       func() { (*sync.Mutex)(nil).Lock() },
	"fatal error: sync: unlock of ": func() { new(sync.Mutex).Unlock() },
}

func mainWithBug() {
	if crash := crashes[os.Getenv(crashVariable)]; crash != nil {
		trigger := make(chan os.Signal, 1)
		signal.Notify(trigger, syscall.SIGUSR1)
		go func() {
			<-trigger
			crash()
		}()
	}
	main()
}

// systemd's Restart=on-failure restarts after SIGABRT, and after any status but 0
// that RestartPreventExitStatus does not list.
func TestTheUnitRestartsAfterACrash(t *testing.T) {
	unit, err := os.ReadFile("../../packaging/silo.service")
	if err != nil {
		t.Fatal(err)
	}
	got := strings.Join(regexp.MustCompile(`(?m)^Restart(PreventExitStatus)?=.*`).FindAllString(string(unit), -1), ", ")
	if want := "Restart=on-failure, RestartPreventExitStatus=" + number(exitUsage) + " " + number(exitDamaged); got != want {
		t.Errorf("the unit has %s, want %s", got, want)
	}
	for cause := range crashes {
		home := t.TempDir()
		if err := os.WriteFile(home+"/conf", []byte(smallFiles), 0o666); err != nil {
			t.Fatal(err)
		}
		serve := startIn(t, home, []string{crashVariable + "=" + cause, "GOTRACEBACK="},
			"serve", "--listen=127.0.0.1:0", "--namesrv-listen=127.0.0.1:0")
		serve.expect("brokerAddr").signal(syscall.SIGUSR1).ends(-1, cause)
		if status := serve.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGABRT {
			t.Errorf("%s: the process ended with %v", cause, serve.cmd.ProcessState)
		}
	}
}
