package rocketmq

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	callTimeout  = 2 * time.Minute
	logTailBytes = 4 << 10
)

// quickStart suits tests, whose JVMs live for a few seconds.
var quickStart = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}

// logbackV4 is the twin of rmq.logback.xml. RocketMQ 4's programs do not start without it.
const logbackV4 = `<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%level %logger: %msg%n</pattern></encoder>
  </appender>
  <root level="${silo.log:-ERROR}"><appender-ref ref="stderr"/></root>
</configuration>
`

// A jvm is a Java process that answers each line of JSON with another.
type jvm struct {
	cmd  *exec.Cmd
	home string // its working directory, user.home and log; removed when it ends
	kill func() // returns once the process is gone

	mu       sync.Mutex // one call at a time
	requests io.Writer
	replies  *bufio.Reader
}

// Command returns a JVM, not yet started, that runs a class on the release's
// [Classpath], such as mqadmin's. It keeps its files in home, and resolves no
// name but this machine's. nil flags give a small heap and a quick start.
func Command(ctx context.Context, v Version, home string, flags []string, mainClass string, args ...string) (*exec.Cmd, error) {
	classpath, err := Classpath(ctx, v)
	if err != nil {
		return nil, err
	}
	return command(ctx, classpath, home, flags, mainClass, args)
}

func command(ctx context.Context, classpath, home string, flags []string, mainClass string, args []string) (*exec.Cmd, error) {
	confined, err := confine(home)
	if err != nil {
		return nil, err
	}
	if flags == nil {
		flags = quickStart
	}
	cmd := exec.CommandContext(ctx, "java", slices.Concat(confined, flags, []string{"-cp", classpath, mainClass}, args)...)
	cmd.Dir = home
	// The caller's may name a real cluster.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(v string) bool { return strings.HasPrefix(v, "NAMESRV_ADDR=") })
	return cmd, nil
}

// startJVM runs mainClass until it is killed or ctx ends.
func startJVM(ctx context.Context, v Version, flags []string, mainClass string) (_ *jvm, err error) {
	home, err := os.MkdirTemp("", "silo-jvm-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(home)
		}
	}()
	cmd, err := Command(ctx, v, home, flags, mainClass)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(home, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()

	cmd.Stderr = log
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start RocketMQ %s: %w", v, err)
	}
	kill := sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may be gone already
		_ = cmd.Wait()
		_ = os.RemoveAll(home)
	})
	return &jvm{cmd: cmd, home: home, kill: kill, requests: stdin, replies: bufio.NewReader(stdout)}, nil
}

// confine returns the flags that RocketMQ needs on a modern JDK, and those that
// keep its files in home and its name look-ups on this machine.
func confine(home string) ([]string, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	hosts := filepath.Join(home, "hosts")
	if err := os.WriteFile(hosts, []byte("127.0.0.1 localhost "+hostname+"\n"), 0o644); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(home, "conf"), 0o755); err != nil {
		return nil, err
	}
	for _, program := range []string{"broker", "namesrv", "tools"} {
		if err := os.WriteFile(filepath.Join(home, "conf", "logback_"+program+".xml"), []byte(logbackV4), 0o644); err != nil {
			return nil, err
		}
	}
	return []string{
		"--add-opens=java.base/java.nio=ALL-UNNAMED",
		"--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"-XX:-UsePerfData",
		"-Duser.home=" + home,
		"-Drocketmq.home.dir=" + home,
		"-Drmq.logback.configurationFile=rmq.logback.xml",
		"-Djava.io.tmpdir=" + home,
		"-Djdk.net.hosts.file=" + hosts,
		"-Drocketmq.namesrv.domain=127.0.0.1",
	}, nil
}

// call sends one request and decodes the result of its reply.
func call[T any](j *jvm, req request) (T, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	watchdog := time.AfterFunc(callTimeout, func() { _ = j.cmd.Process.Kill() })
	defer watchdog.Stop()

	var reply struct {
		Result T
		Error  string
	}
	err := j.exchange(req, &reply)
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		err = fmt.Errorf("rocketmq %s: %w\n%s", req.Op, err, j.logTail())
	}
	return reply.Result, err
}

func (j *jvm) stop() error {
	defer j.kill()
	_, err := call[bool](j, request{Op: "stop"})
	return err
}

func (j *jvm) exchange(req request, reply any) error {
	if err := json.NewEncoder(j.requests).Encode(req); err != nil {
		return err
	}
	line, err := j.replies.ReadBytes('\n')
	if err != nil {
		return fmt.Errorf("the JVM ended: %w", err)
	}
	return json.Unmarshal(line, reply)
}

func (j *jvm) logTail() []byte {
	log, _ := os.ReadFile(filepath.Join(j.home, "log")) // gone after a kill
	return log[max(0, len(log)-logTailBytes):]
}
