package controller

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/notify"
	"github.com/silo/silo/internal/test/hooks"
)

const (
	maxPeers = 9
	// peerByte starts a connection between nodes. A remoting frame that started with it would have a negative length.
	peerByte  = 0xC7
	greetTime = time.Second
)

// greeting is the first thing that each end of a connection between nodes sends:
//
//	peerByte | length (2) | JSON
//
// A node's id is made with its directory, and raft knows only ids. So a node that has lost its
// directory is never taken for the member that it was, and can't vote or acknowledge in its place.
type greeting struct {
	ID string `json:"id"`
	// Process tells a node that has reached itself from one with a copy of its directory.
	Process string   `json:"process"`
	Address string   `json:"address,omitempty"` // the sender's, among Peers
	Peers   []string `json:"peers,omitempty"`
	Members []string `json:"members,omitempty"` // none if its log is empty
	// Raft is the id of the node with which the caller wants to go on in raft's protocol.
	// The answer repeats it to agree.
	Raft string `json:"raft,omitempty"`
}

func (g greeting) write(w io.Writer) error {
	body, err := json.Marshal(g)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint16([]byte{peerByte}, uint16(len(body))), body...))
	}
	return err
}

func readGreeting(r io.Reader) (g greeting, err error) {
	var head [3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return g, err
	}
	body := make([]byte, binary.BigEndian.Uint16(head[1:]))
	if _, err := io.ReadFull(r, body); head[0] != peerByte || err != nil || json.Unmarshal(body, &g) != nil || g.ID == "" {
		return g, errors.New("it does not greet as a Silo controller does")
	}
	return g, nil
}

// checkPeers returns the addresses in the order that all nodes agree on.
func checkPeers(addresses []string) ([]string, error) {
	sorted := slices.Sorted(slices.Values(addresses))
	if len(sorted) > maxPeers {
		return nil, fault.Invalid("--peers has %d addresses, and the limit is %d; three or five are usual", len(sorted), maxPeers)
	}
	for i, address := range sorted {
		host, port, err := net.SplitHostPort(address)
		number, _ := strconv.ParseUint(port, 10, 16)
		ip, _ := netip.ParseAddr(host)
		if err != nil || host == "" || strconv.FormatUint(number, 10) != port || number == 0 || ip.IsUnspecified() || checkNames(address) != nil || strings.ContainsAny(host, "; ") {
			return nil, fault.Invalid("%q in --peers is not a HOST:PORT at which a controller can be reached; separate the addresses with commas", address)
		}
		if i > 0 && address == sorted[i-1] {
			return nil, fault.Invalid("%s is in --peers twice", address)
		}
	}
	return sorted, nil
}

// peers knows which node is at which address, and makes the connections between them.
type peers struct {
	network     hooks.Network
	logger      *slog.Logger
	id, process string
	addresses   []string
	incoming    *queue      // raft's connections from other nodes
	news        notify.Bell // a node that has called is not the one known at its address
	open        atomic.Bool // findSelf has succeeded, so raft may talk

	ctx   context.Context // its end closes all connections
	close context.CancelFunc

	mu   sync.Mutex
	self string
	ids  map[string]string       // by address
	ips  map[string][]netip.Addr // by address
}

func newPeers(network hooks.Network, id string, addresses []string, logger *slog.Logger) *peers {
	p := &peers{
		network: network, logger: logger, id: id, process: rand.Text(), addresses: addresses,
		incoming: newQueue(nodeAddr(id)), news: notify.NewBell(), ids: map[string]string{}, ips: map[string][]netip.Addr{},
	}
	p.ctx, p.close = context.WithCancel(context.Background())
	return p
}

// each calls do for all addresses at once, and gives each call greetTime.
func (p *peers) each(ctx context.Context, do func(ctx context.Context, i int, address string)) {
	ctx, cancel := context.WithTimeout(ctx, greetTime)
	defer cancel()
	var all sync.WaitGroup
	for i, address := range p.addresses {
		all.Go(func() { do(ctx, i, address) })
	}
	all.Wait()
}

// resolve looks up the peers' hosts. One that can't be looked up keeps the addresses that it had.
func (p *peers) resolve(ctx context.Context) {
	p.each(ctx, func(ctx context.Context, _ int, address string) {
		host, _, _ := net.SplitHostPort(address)
		ip, err := netip.ParseAddr(host)
		ips := []netip.Addr{ip}
		if err != nil {
			if ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
				return
			}
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ips[address] = ips
	})
}

// hasHost reports whether a connection from ip may be a peer's.
func (p *peers) hasHost(ip netip.Addr) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ips := range p.ips {
		// A connection to one loopback address may come from another.
		if slices.ContainsFunc(ips, func(peer netip.Addr) bool {
			return peer.Unmap().WithZone("") == ip || peer.IsLoopback() && ip.IsLoopback()
		}) {
			return true
		}
	}
	return false
}

// addressOf returns "" if the node has not been met.
func (p *peers) addressOf(id string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, at := range p.ids {
		if at == id {
			return address
		}
	}
	return ""
}

// learn records who is at an address, and reports whether that is news.
func (p *peers) learn(address string, g greeting) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if copied := g.ID == p.id && g.Process != p.process; copied || p.ids[address] == g.ID || !slices.Contains(p.addresses, address) {
		return false
	}
	maps.DeleteFunc(p.ids, func(_, id string) bool { return id == g.ID })
	p.ids[address] = g.ID
	return true
}

func (p *peers) greeting(members []string, raft string) greeting {
	p.mu.Lock()
	defer p.mu.Unlock()
	return greeting{ID: p.id, Process: p.process, Address: p.self, Peers: p.addresses, Members: members, Raft: raft}
}

// connect dials an address and exchanges greetings, until ctx ends.
func (p *peers) connect(ctx context.Context, address string, own greeting) (net.Conn, greeting, error) {
	socket, err := p.network.Dial(ctx, address)
	if err != nil {
		return nil, greeting{}, err
	}
	socket = closeWith(p.ctx, socket)
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	var other greeting
	if err = own.write(socket); err == nil {
		other, err = readGreeting(socket)
	}
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = socket.Close()
		return nil, other, err
	}
	p.learn(address, other)
	return socket, other, nil
}

// dial returns a connection for raft, to the node with that id and to no other.
func (p *peers) dial(id string) (net.Conn, error) {
	address := p.addressOf(id)
	if address == "" || !p.open.Load() {
		return nil, fmt.Errorf("node %s has not been met at any address of --peers", id)
	}
	ctx, cancel := context.WithTimeout(p.ctx, greetTime)
	defer cancel()
	socket, other, err := p.connect(ctx, address, p.greeting(nil, id))
	if err == nil && other.Raft != id {
		_ = socket.Close()
		return nil, fmt.Errorf("%s is not node %s, or is still starting", address, id)
	}
	return socket, err
}

// answer takes over a connection from a peer's host.
func (p *peers) answer(socket net.Conn, members []string) {
	socket = closeWith(p.ctx, socket)
	_ = socket.SetDeadline(time.Now().Add(greetTime)) // if this fails, so does the read
	other, err := readGreeting(socket)
	if err != nil {
		_ = socket.Close()
		return
	}
	if p.learn(other.Address, other) {
		p.news.Ring()
	}
	if other.Raft != p.id || !p.open.Load() {
		other.Raft = ""
	}
	if p.greeting(members, other.Raft).write(socket) != nil || other.Raft == "" || socket.SetDeadline(time.Time{}) != nil {
		_ = socket.Close()
		return
	}
	p.incoming.put(p.ctx, socket)
}

// reply is what a survey has found at one address.
type reply struct {
	greeting
	address string
	err     error
}

// survey greets every address, and returns the replies in their order.
func (p *peers) survey(ctx context.Context, members []string) []reply {
	own := p.greeting(members, "")
	replies := make([]reply, len(p.addresses))
	p.each(ctx, func(ctx context.Context, i int, address string) {
		replies[i] = reply{greeting: own, address: address}
		if address == own.Address {
			return
		}
		var socket net.Conn
		if socket, replies[i].greeting, replies[i].err = p.connect(ctx, address, own); socket != nil {
			_ = socket.Close()
		}
	})
	return replies
}

// findSelf finds this node's address among the peers. That need not be the one at which it
// listens, which may be 0.0.0.0 or lie behind a forwarded port, so it calls them all.
func (p *peers) findSelf(ctx context.Context, listen string, members []string) error {
	var own []string
	if slices.Contains(p.addresses, listen) {
		p.setSelf(listen)
	}
	for _, r := range p.survey(ctx, members) {
		if r.err == nil && r.Process == p.process {
			own = append(own, r.address)
		} else if r.err == nil && r.ID == p.id {
			return fault.Invalid("this directory is a copy of the one that the controller at %s runs on; start with an empty one, which gets the state from the peers", r.address)
		}
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(own) > 1:
		return fault.Invalid("%s in --peers are all this controller; list each controller once", strings.Join(own, " and "))
	case len(own) == 1:
		p.setSelf(own[0])
	case len(p.addresses) > 0:
		return fault.Invalid("no address in --peers (%s) leads to this controller, which listens on %s; list every controller in --peers, this one too, and check --listen", strings.Join(p.addresses, ","), listen)
	}
	p.open.Store(true)
	return nil
}

func (p *peers) setSelf(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.self, p.ids[address] = address, p.id
}
