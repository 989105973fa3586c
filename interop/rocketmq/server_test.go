package rocketmq

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

var controllerNodes = flag.Int("controllers", 1, "how many nodes RocketMQ's controller has")

func TestServersFormAClusterOnLoopback(t *testing.T) {
	for _, v := range ServerVersions() {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			names, err := StartNameServer(t.Context(), Config{Version: v})
			must(t, err)
			defer names.Kill()
			dir := t.TempDir()
			broker, err := StartBroker(t.Context(), dir, Config{Version: v, Settings: Settings{
				"namesrvAddr": names.Addr, "mappedFileSizeCommitLog": "65536",
			}})
			must(t, err)
			defer broker.Kill()
			wantLoopbackListeners(t, names.jvm, 1)
			wantLoopbackListeners(t, broker.jvm, 3)

			admin, err := Command(t.Context(), v, t.TempDir(), nil, "org.apache.rocketmq.tools.command.MQAdminStartup", "clusterList", "-n", names.Addr)
			must(t, err)
			if out, err := admin.CombinedOutput(); err != nil || !strings.Contains(string(out), broker.Addr) {
				t.Fatalf("mqadmin does not list %s: %v\n%s", broker.Addr, err, out)
			}

			must(t, broker.Stop())
			must(t, names.Stop())
			if _, err := os.Stat(filepath.Join(dir, "abort")); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("the stop was not clean: Stat(abort) = %v", err)
			}
		})
	}
}

func TestProxyStaysOnLoopback(t *testing.T) {
	t.Parallel()
	names, err := StartNameServer(t.Context(), Config{Version: ServerV5})
	must(t, err)
	defer names.Kill()
	proxy, err := StartProxy(t.Context(), t.TempDir(), Config{Version: ServerV5, Settings: Settings{
		"namesrvAddr": names.Addr, "mappedFileSizeCommitLog": "65536",
	}})
	must(t, err)
	defer proxy.Kill()
	wantLoopbackListeners(t, proxy.jvm, 5) // the broker's three, gRPC, and the proxy's own remoting port
	conn, err := net.Dial("tcp", proxy.GRPCAddr)
	must(t, err)
	must(t, conn.Close())
}

func TestControllerModeStaysOnLoopback(t *testing.T) {
	t.Parallel()
	controllers, err := StartControllers(t.Context(), t.TempDir(), *controllerNodes, Config{Version: ServerV5})
	must(t, err)
	defer controllers.Kill()
	dir := t.TempDir()
	broker, err := StartBroker(t.Context(), dir, Config{Version: ServerV5, Settings: Settings{
		"enableControllerMode": "true", "controllerAddr": controllers.Addr(), "mappedFileSizeCommitLog": "65536",
	}})
	must(t, err)
	defer broker.Kill()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if _, err = broker.Put(Message{Topic: "orders", Body: []byte("one")}); err == nil {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("the broker has not become the master: %v", err)
		}
	}
	wantLoopbackListeners(t, broker.jvm, 3)
	for _, node := range controllers {
		wantLoopbackListeners(t, node.jvm, 1)
	}
}

func TestBrokerRunsWithoutANameServer(t *testing.T) {
	t.Parallel()
	broker, err := StartBroker(t.Context(), t.TempDir(), Config{Version: ServerV4, Settings: Settings{"mappedFileSizeCommitLog": "65536"}})
	must(t, err)
	defer broker.Kill()
	_, err = broker.Put(Message{Topic: "orders", Body: []byte("one")})
	must(t, err)
	if messages, err := broker.Read("orders", 0, ""); err != nil || len(messages) != 1 {
		t.Fatalf("Read = %v, %v; want one message", messages, err)
	}
}

// wantLoopbackListeners goes by the kernel's table of sockets, where there is one.
func wantLoopbackListeners(t *testing.T, j *jvm, want int) {
	t.Helper()
	if runtime.GOOS != "linux" {
		return
	}
	proc := fmt.Sprintf("/proc/%d/", j.cmd.Process.Pid)
	descriptors, err := os.ReadDir(proc + "fd")
	must(t, err)
	owned := map[string]bool{}
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(proc + "fd/" + descriptor.Name()) // it may be closed by now
		owned[target] = true
	}
	listeners := map[string]bool{}
	for _, name := range []string{"net/tcp", "net/tcp6"} {
		table, _ := os.ReadFile(proc + name) // the kernel may lack IPv6
		for line := range strings.Lines(string(table)) {
			const local, remote, state, inode, listening = 1, 2, 3, 9, "0A"
			f := strings.Fields(line)
			if !owned["socket:["+f[inode]+"]"] {
				continue
			}
			end := f[remote]
			if f[state] == listening {
				end, listeners[f[local]] = f[local], true
			}
			if !strings.Contains(end, "0100007F:") {
				t.Errorf("the server listens on or connects to %s, which is not 127.0.0.1", end)
			}
		}
	}
	if len(listeners) != want {
		t.Errorf("the server listens on %v, want %d ports", listeners, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
