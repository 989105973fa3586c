// Package siloserve runs `silo serve` as a process of its own, on 127.0.0.1. It
// needs a working directory inside the interop module.
package siloserve

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Binary builds the command from this checkout, once for each process, and returns its path.
var Binary = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/silo/silo").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	root := strings.TrimSpace(string(out))
	path := filepath.Join(root, "interop", "target", "silo")
	// Under another name first: a test of another package may be running the file.
	fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
	_ = os.Link(path, fresh)                // if that is up to date, go does not link it again
	defer func() { _ = os.Remove(fresh) }() // a rename to the same file does nothing
	build := exec.Command("go", "build", "-o", fresh, "./cmd/silo")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build silo: %w\n%s", err, out)
	}
	return path, os.Rename(fresh, path)
})

// Command returns a silo command that is not yet started. The context's end kills it.
func Command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, binary, args...)
	// With a developer's NAMESRV_ADDR, a broker would register with a real cluster.
	cmd.Env = append(cmd.Environ(), "NAMESRV_ADDR=", "AWS_EC2_METADATA_DISABLED=true")
	return cmd, nil
}

// Config says how to run a server.
type Config struct {
	Dir string
	// Settings, if not nil, become its broker.conf.
	Settings map[string]string
	// Flags follow the ones that pick free ports, and so override them.
	Flags []string
	// Log gets its standard error.
	Log io.Writer
}

// Server is a running process.
type Server struct {
	NamesrvAddr string `json:"namesrvAddr"`
	BrokerAddr  string `json:"brokerAddr"`
	GRPCAddr    string `json:"grpcAddr"`
	HAAddr      string `json:"haAddr"`
	HTTPAddr    string `json:"httpAddr"`
	ConsoleURL  string `json:"consoleUrl"`
	Pid         int    `json:"-"`

	config  Config
	process *os.Process
	wait    func() error
}

// Start returns once the server is ready. The context's end kills it.
func Start(ctx context.Context, config Config) (*Server, error) {
	args := []string{"serve", config.Dir, "--json", "--listen", "127.0.0.1:0", "--namesrv-listen", "127.0.0.1:0"}
	if config.Settings != nil {
		path, err := writeSettings(config.Settings)
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.Remove(path) }()
		args = append(args, "--config", path)
	}
	cmd, err := Command(ctx, append(args, config.Flags...)...)
	if err != nil {
		return nil, err
	}
	cmd.Stderr = config.Log
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &Server{Pid: cmd.Process.Pid, config: config, process: cmd.Process, wait: sync.OnceValue(cmd.Wait)}
	defer time.AfterFunc(time.Minute, func() { _ = s.process.Kill() }).Stop()
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, s)
	}
	if err != nil {
		s.Kill()
		return nil, fmt.Errorf("silo serve did not start; see its log: %w", errors.Join(err, s.wait()))
	}
	return s, nil
}

func writeSettings(settings map[string]string) (string, error) {
	// So that a full disk on the test machine does not delete what a test counts on.
	text := "brokerName=broker-a\ncleanFileForciblyEnable=false\n"
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		text += key + "=" + settings[key] + "\n"
	}
	file, err := os.CreateTemp("", "broker*.conf")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(text)
	return file.Name(), errors.Join(err, file.Close())
}

// Again starts another process on the directory and the ports of one that has ended.
func (s *Server) Again(ctx context.Context) (*Server, error) {
	config := s.config
	config.Flags = append(slices.Clip(config.Flags), "--listen", s.BrokerAddr, "--namesrv-listen", s.NamesrvAddr)
	next, err := Start(ctx, config)
	if err == nil {
		next.config = s.config
	}
	return next, err
}

// Stop ends the process with SIGTERM, and fails unless it exits with 0.
func (s *Server) Stop() error {
	defer time.AfterFunc(time.Minute, func() { _ = s.process.Kill() }).Stop()
	return errors.Join(s.process.Signal(syscall.SIGTERM), s.wait())
}

// Kill ends the process with SIGKILL, unless it has ended.
func (s *Server) Kill() {
	_ = s.process.Kill()
	_ = s.wait()
}
