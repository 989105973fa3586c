package main

import (
	"bufio"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A server is a silo serve whose log is read as it comes.
type server struct {
	t   *testing.T
	cmd *exec.Cmd
	log *bufio.Scanner
	// hangUp closes the pipe of the log.
	hangUp func() error
}

func startServer(t *testing.T, output *os.File, environment ...string) *server {
	home := t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "conf"), []byte(smallFiles), 0o666); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	cmd := exec.CommandContext(ctx, "silo", append([]string{"serve", "store", "--config=conf"}, freePorts...)...)
	cmd.Dir, cmd.Stdout, cmd.Env = home, output, append(append(os.Environ(), "NAMESRV_ADDR="), environment...)
	log, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // the test may have waited already
	})
	return &server{t: t, cmd: cmd, log: bufio.NewScanner(log), hangUp: log.Close}
}

// logs waits for a line of the log with some text.
func (s *server) logs(text string) *server {
	s.t.Helper()
	for s.log.Scan() {
		if strings.Contains(s.log.Text(), text) {
			return s
		}
	}
	s.t.Fatalf("the log has ended without %q", text)
	return nil
}

func (s *server) signal(signal syscall.Signal) *server {
	s.t.Helper()
	if err := s.cmd.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
	return s
}

func pipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	return reader, writer
}

func TestServeOutlivesHangups(t *testing.T) {
	t.Parallel()
	reader, output := pipe(t)
	if err := reader.Close(); err != nil {
		t.Fatal(err)
	}
	s := startServer(t, output).logs("nobody reads standard output")
	if err := os.WriteFile(filepath.Join(s.cmd.Dir, "conf"), []byte(smallFiles+"\nbrokerPermission=4"), 0o666); err != nil {
		t.Fatal(err)
	}
	s.signal(syscall.SIGHUP).logs("key=brokerPermission from=6 to=4")
	if err := s.hangUp(); err != nil {
		t.Fatal(err)
	}
	if err := s.signal(syscall.SIGHUP).signal(syscall.SIGTERM).cmd.Wait(); err != nil {
		t.Errorf("it has not stopped cleanly: %v", err)
	}
}

func TestServeRegistersAtTheVariableAndRunsItsOwnNameServer(t *testing.T) {
	t.Parallel()
	names, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = names.Close() }()
	reader, output := pipe(t)
	s := startServer(t, output, "NAMESRV_ADDR="+names.Addr().String())
	_ = output.Close() // the server has its own

	_ = names.(*net.TCPListener).SetDeadline(time.Now().Add(time.Minute))
	registration, err := names.Accept()
	if err != nil {
		t.Fatal(err)
	}
	// The broker waits for the answer to its registration, and so is still starting.
	s.signal(syscall.SIGHUP).logs("SIGHUP asks for a reload")
	_ = registration.Close()
	s.logs("broker.conf is reloaded")

	lines := bufio.NewScanner(reader)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), "Name server:") {
		continue
	}
	if got := lines.Text(); !strings.Contains(got, "127.0.0.1:") || strings.Contains(got, names.Addr().String()+" ") {
		t.Errorf("got %q, want the address of its own name server", got)
	}
}
