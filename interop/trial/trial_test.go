package trial

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/silo/silo/interop/observe"
	"github.com/silo/silo/interop/siloserve"
)

const (
	ports    = 30 // that the script takes
	patience = time.Minute
)

// A terminal runs the script, and has what it prints.
type terminal struct {
	t      *testing.T
	cmd    *exec.Cmd
	output string // a file's path
}

func start(t *testing.T, args ...string) *terminal {
	binary, err := siloserve.Binary()
	must(t, err)
	output := siloserve.LogOnFailure(t, "the script")
	cmd := exec.CommandContext(t.Context(), "../../packaging/trial-group.sh", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "SILO="+binary), output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return &terminal{t, cmd, output.Name()}
}

// await returns the submatches of the first output that matches.
func (term *terminal) await(pattern string) (match []string) {
	term.t.Helper()
	must(term.t, observe.Await(term.t.Context(), patience, 20*time.Millisecond, func() error {
		text, err := os.ReadFile(term.output)
		if match = regexp.MustCompile(pattern).FindStringSubmatch(string(text)); err == nil && match == nil {
			err = fmt.Errorf("the script has not printed %s", pattern)
		}
		return err
	}))
	return match
}

// try runs the suggested command that contains a word, until it succeeds and prints some text.
func (term *terminal) try(word, want string) {
	term.t.Helper()
	line := term.await(`(?m)^  (.*\b` + word + `\b.*)\n`)[1]
	ctx, cancel := context.WithTimeout(term.t.Context(), patience)
	defer cancel()
	must(term.t, observe.Await(ctx, patience, 100*time.Millisecond, func() error {
		output, err := exec.CommandContext(ctx, "bash", "-c", line).CombinedOutput()
		if err != nil || !strings.Contains(string(output), want) {
			return fmt.Errorf("%s: %v, want %q in\n%s", line, err, want, output) //nolint:errorlint // err may be nil
		}
		return nil
	}))
}

func TestGroupSurvivesItsMasterAndStopsOnCtrlC(t *testing.T) {
	dir, port := filepath.Join(t.TempDir(), "a group"), freePorts(t)
	term := start(t, dir, strconv.Itoa(port))
	first := term.await(`(broker\d) \(process \d+\) is the master in epoch \d+, with 3 of 3`)[1]
	term.try("send", "")
	term.try("kill", "")
	term.await(`broker[^` + first[len(first)-1:] + `] \(process \d+\) is the master`)
	term.try("search", "hello")
	term.await(`(?s)` + first + ` starts again.*with 3 of 3`)
	term.try("replication", "")

	must(t, syscall.Kill(-term.cmd.Process.Pid, syscall.SIGINT)) // as a terminal does
	must(t, term.cmd.Wait())
	if !areFree(port) {
		t.Error("a server still listens after the script has ended")
	}
	for _, name := range []string{"broker1", "broker2", "broker3"} {
		if _, err := os.Stat(filepath.Join(dir, name, "abort")); !os.IsNotExist(err) {
			t.Errorf("%s has not stopped cleanly: its file abort gives %v", name, err)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	port := freePorts(t)
	taken, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+12))
	must(t, err)
	defer func() { _ = taken.Close() }()
	blocked := t.TempDir()
	must(t, os.WriteFile(filepath.Join(blocked, "broker2"), nil, 0o644))

	for want, args := range map[string][]string{
		"Usage:":                          nil,
		"PORT must be a number":           {t.TempDir(), "high"},
		fmt.Sprint(port+12, " is in use"): {t.TempDir(), strconv.Itoa(port)},
		"(?s)broker2 has ended.*Stopped":  {blocked, strconv.Itoa(freePorts(t))},
	} {
		term := start(t, args...)
		term.await(want)
		if term.cmd.Wait() == nil {
			t.Errorf("the script succeeds with the arguments %q", args)
		}
	}
}

// freePorts returns the first of a range below the ports that the kernel and the other tests choose.
func freePorts(t *testing.T) int {
	for range 100 {
		if first := 12_000 + ports*rand.IntN(250); areFree(first) {
			return first
		}
	}
	t.Fatal("found no free ports")
	return 0
}

func areFree(first int) bool {
	for port := first; port < first+ports; port++ {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
