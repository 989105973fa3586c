//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A namespace is a network namespace without a name, so the kernel removes it with the last
// process that uses it. A thread of the test lives in it, and starts its processes. They get
// SIGKILL when that thread ends, which it also does when the test is killed.
type namespace struct {
	file  *os.File
	calls chan func()
}

func newNamespace(t *testing.T) *namespace {
	t.Helper()
	n := &namespace{calls: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with this goroutine
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			n.file, err = os.Open("/proc/thread-self/ns/net")
		}
		made <- err
		for call := range n.calls {
			call()
		}
	}()
	t.Cleanup(func() { close(n.calls) })
	err := <-made
	if errors.Is(err, unix.EPERM) {
		t.Skipf("this test needs CAP_SYS_ADMIN to make network namespaces: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { _ = n.file.Close() })
	return n
}

// path names the namespace for the ip command.
func (n *namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

func (n *namespace) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	n.calls <- func() { started <- cmd.Start() }
	return <-started
}

// ip runs commands of iproute2, one for each line.
func (n *namespace) ip(t *testing.T, lines ...string) {
	t.Helper()
	var output strings.Builder
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(strings.Join(lines, "\n")+"\n"), &output, &output
	must(t, n.start(cmd))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("ip %q: %v\n%s", lines, err, &output)
	}
}

// inside runs work on a thread of its own in the namespace. A socket stays where it was made.
func inside[T any](n *namespace, work func() (T, error)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good
		if err = unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err == nil {
			result, err = work()
		}
	}()
	<-done
	return result, err
}

// Dial implements hooks.Network. The address must be numeric, or other threads would do the work.
func (n *namespace) Dial(ctx context.Context, address string) (net.Conn, error) {
	return inside(n, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp4", address) })
}

// Listen implements hooks.Network.
func (n *namespace) Listen(ctx context.Context, address string) (net.Listener, error) {
	return inside(n, func() (net.Listener, error) { return new(net.ListenConfig).Listen(ctx, "tcp4", address) })
}

const (
	subnet = "192.0.2.0/24"
	// nobody is a hardware address that no host has.
	nobody = "02:00:00:00:00:00"
)

// A host is a namespace with one address on the bridge, and no route beyond the subnet.
type host struct {
	*namespace
	number int
}

func (h *host) ipAddr() string          { return fmt.Sprint("192.0.2.", h.number) }
func (h *host) addr(port int) string    { return fmt.Sprint(h.ipAddr(), ":", port) }
func (h *host) hardwareAddress() string { return fmt.Sprintf("02:00:00:00:00:%02x", h.number) }

// A network is hosts on a bridge, which has a namespace of its own.
type network struct {
	t     *testing.T
	hosts []*host
	// repairs has the ip commands that undo each host's partitions.
	repairs map[*host][]string
}

func newNetwork(t *testing.T, hosts int) *network {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("this test needs root, to make network namespaces")
	}
	if _, err := exec.LookPath("ip"); err != nil {
		t.Fatalf("this test needs the package iproute2: %v", err)
	}
	n := &network{t: t, repairs: map[*host][]string{}}
	bridge := newNamespace(t)
	bridge.ip(t, "link add name bridge0 type bridge", "link set bridge0 up")
	for i := range hosts {
		h := &host{newNamespace(t), i + 1}
		bridge.ip(t,
			fmt.Sprintf("link add name port%d type veth peer name eth0 address %s netns %s", i, h.hardwareAddress(), h.path()),
			fmt.Sprintf("link set port%d master bridge0 up", i))
		n.hosts = append(n.hosts, h)
	}
	for _, h := range n.hosts {
		lines := []string{"link set lo up", "address add " + h.ipAddr() + "/24 dev eth0", "link set eth0 up"}
		for _, other := range n.hosts {
			if other != h {
				lines = append(lines, neighbour(other, other.hardwareAddress()))
			}
		}
		h.ip(t, lines...)
	}
	return n
}

// neighbour pins a hardware address. Without ARP, a partition in one direction leaves the other alone.
func neighbour(h *host, hardwareAddress string) string {
	return fmt.Sprintf("neighbour replace %s lladdr %s dev eth0 nud permanent", h.ipAddr(), hardwareAddress)
}

// drop loses what a host sends to others, and the sender can't tell: the frames leave it, addressed to nobody.
func (n *network) drop(from *host, to ...*host) {
	var lines []string
	for _, h := range to {
		lines = append(lines, neighbour(h, nobody))
		n.repairs[from] = append(n.repairs[from], neighbour(h, h.hardwareAddress()))
	}
	from.ip(n.t, lines...)
}

// reject is like drop, but the sender's attempts to connect fail at once.
func (n *network) reject(from *host, to ...*host) {
	var lines []string
	for _, h := range to {
		lines = append(lines, "route add unreachable "+h.ipAddr())
		n.repairs[from] = append(n.repairs[from], "route delete unreachable "+h.ipAddr())
	}
	from.ip(n.t, lines...)
}

func (n *network) heal() {
	for h, lines := range n.repairs {
		h.ip(n.t, lines...)
	}
	clear(n.repairs)
}

func TestPartitionsGoOneWayAndHeal(t *testing.T) {
	n := newNetwork(t, 2)
	a, b := n.hosts[0], n.hosts[1]
	sockets := map[*host]net.PacketConn{}
	for _, h := range n.hosts {
		socket, err := inside(h.namespace, func() (net.PacketConn, error) { return net.ListenPacket("udp4", h.addr(7)) })
		must(t, err)
		defer func() { _ = socket.Close() }()
		must(t, socket.SetDeadline(time.Now().Add(patience)))
		sockets[h] = socket
	}
	send := func(from, to *host, text string) error {
		_, err := sockets[from].WriteTo([]byte(text), sockets[to].LocalAddr())
		return err
	}
	wantNext := func(h *host, want string) {
		t.Helper()
		buffer := make([]byte, 16)
		size, _, err := sockets[h].ReadFrom(buffer)
		if err != nil || string(buffer[:size]) != want {
			t.Fatalf("%s got %q, %v; want %q", h.ipAddr(), buffer[:size], err, want)
		}
	}

	n.drop(a, b)
	must(t, send(a, b, "dropped"))
	must(t, send(b, a, "back"))
	wantNext(a, "back")
	n.heal()
	n.reject(a, b)
	if err := send(a, b, "rejected"); !errors.Is(err, unix.EHOSTUNREACH) {
		t.Errorf("a rejected send returns %v, want EHOSTUNREACH", err)
	}
	n.heal()
	must(t, send(a, b, "healed"))
	wantNext(b, "healed")
}
