package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/brokerconf"
	"github.com/silo/silo/internal/test/hooks"
)

const (
	loopback           = "127.0.0.1"
	defaultNamesrvPort = 9876
	vipOffset          = 2 // how far below the broker's port the VIP port is
)

// ports is where a broker listens. They are opened before the store,
// because the store writes the broker's address into every record.
type ports struct {
	broker, vip, namesrv, grpc, http, console net.Listener // all but the first may be nil
	replicas                                  net.Listener // in controller mode; otherwise the store listens

	advertised, replication string
	storeHost               netip.AddrPort
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// portOf returns the port of a HOST:PORT, or 0 if it leaves the choice to the system.
func portOf(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text)
	return port
}

// listen opens the ports, and decides the addresses of the broker and its name servers.
func (s *settings) listen(ctx context.Context) (p ports, err error) {
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	host, brokerPort, namesrvPort := cmp.Or(s.conf.BindHost, s.conf.Host, loopback), 0, 0
	if s.file != nil {
		brokerPort, namesrvPort = int(s.conf.Port), defaultNamesrvPort
	}
	address, namesrvAsked := cmp.Or(s.Listen, hostPort(host, brokerPort)), s.NamesrvListen != ""
	if len(s.conf.NameServers) == 0 {
		s.NamesrvListen = cmp.Or(s.NamesrvListen, hostPort(host, namesrvPort))
	}
	// This comes after that default, so that a variable meant for clients does not turn the broker's own name server off.
	if err := s.readEnvironment(brokerconf.Environment(ctx)); err != nil {
		return p, err
	}
	if p.broker, err = s.open(ctx, "broker", "--listen", address, s.guarded()); err != nil {
		return p, err
	}
	if p.namesrv, err = s.open(ctx, "name server", "--namesrv-listen", s.NamesrvListen, s.guarded()); err != nil {
		if namesrvAsked || len(s.conf.NameServers) == 0 {
			return p, err
		}
		s.Logger.Info("the broker runs no name server of its own, and uses those of "+namesrvVariable, "reason", err)
	}
	if p.grpc, err = s.open(ctx, "gRPC server", "--grpc-listen", s.GRPCListen, s.guarded()); err != nil {
		return p, err
	}
	if p.http, err = s.open(ctx, "HTTP server", "--http", s.HTTP, false); err != nil {
		return p, err
	}
	if p.console, err = s.listenForConsole(ctx); err != nil {
		return p, err
	}
	at, fixedPort := addrOf(p.broker), portOf(address) != 0
	if s.conf.ServesReplicas {
		s.store.Replication.Listen = s.replicationListen(at, fixedPort)
	}
	if s.conf.Controller != nil {
		if p.replicas, err = hooks.Net(ctx).Listen(ctx, s.replicationListen(at, fixedPort)); err != nil {
			return p, fmt.Errorf("replicas can't be served; choose another haListenPort: %w", err)
		}
	}
	if err := s.advertise(ctx, &p); err != nil {
		return p, err
	}
	s.warnOfOverriddenAddresses(p)
	s.chooseNameServers(ctx, p)
	if fixedPort {
		p.vip = s.listenOnVIPPort(ctx, at)
	}
	return p, nil
}

// open returns nil for an address of "".
func (s *settings) open(ctx context.Context, what, flag, address string, hasACL bool) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := hooks.Net(ctx).Listen(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("the %s can't listen on %s: %w; %s %s HOST:PORT", what, address, cause(err), listenCure(err), flag)
	}
	if at := addrOf(listener); !at.Addr().IsLoopback() && !hasACL {
		s.Logger.Warn("the "+what+" listens beyond loopback without access control (ACL), and serves whoever can reach it", "address", at)
	}
	return listener, nil
}

// replicationListen returns the address to listen on for replicas. The default port is the
// one after the broker's, as in RocketMQ, or any free one if the system picked the broker's.
func (s *settings) replicationListen(broker netip.AddrPort, fixedPort bool) string {
	host, port := broker.Addr().String(), int(s.conf.HAPort)
	if s.conf.HAHost != "" && s.conf.BindHost == "" && s.Listen == "" {
		host = s.conf.HAHost
	}
	if port == 0 && fixedPort {
		port = int(broker.Port()) + 1
	}
	return hostPort(host, port)
}

// listenOnVIPPort opens RocketMQ's second port, which the dashboard, older clients
// and a RocketMQ replica use. No setting asks for it, so it comes after all other
// listeners, and the result is nil if the port is taken or is likely to be needed.
func (s *settings) listenOnVIPPort(ctx context.Context, broker netip.AddrPort) net.Listener {
	port := int(broker.Port()) - vipOffset
	if port < 1 {
		return nil
	}
	address := hostPort(broker.Addr().String(), port)
	var listener net.Listener
	err := s.checkVIPPort(port)
	if err == nil {
		listener, err = hooks.Net(ctx).Listen(ctx, address)
	}
	if err != nil {
		s.Logger.Warn("the VIP port stays closed, so clients need vipChannelEnabled=false, and a RocketMQ replica can't copy this broker's topics; "+
			"to open it, free that port or choose another listenPort", "address", address, "reason", cause(err))
	}
	return listener
}

// checkVIPPort returns an error if another server may be about to listen on a port.
func (s *settings) checkVIPPort(port int) error {
	for _, address := range append([]string{s.store.Replication.Listen, s.store.Replication.Master}, s.conf.NameServers...) {
		if portOf(address) == port {
			return fmt.Errorf("the settings name that port for %s", address)
		}
	}
	if c := s.conf.Controller; c != nil {
		if slices.ContainsFunc(c.Addrs, func(address string) bool { return portOf(address) == port }) {
			return errors.New("controllerAddr names that port")
		}
		return nil
	}
	// A master's replicas may depend on the port, and matter more than a server that may never start.
	usual := int(brokerconf.DefaultBroker().Port)
	if !s.conf.ServesReplicas && slices.Contains([]int{usual, usual + 1, defaultNamesrvPort}, port) {
		return errors.New("it is a default port, which another broker on this machine may need")
	}
	return nil
}

// advertiseReplication sets the address that replicas are given, once the store listens for them.
func (s *settings) advertiseReplication(p *ports, at netip.AddrPort) {
	if at.IsValid() {
		host, _, _ := net.SplitHostPort(p.advertised)
		p.replication = hostPort(cmp.Or(s.conf.HAHost, host), int(at.Port()))
	}
}

func cause(err error) error {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err
	}
	return err
}

func listenCure(err error) string {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return "stop what listens there (a broker also takes the port two below its own), or choose another port with"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "choose an address of this machine with"
	case errors.Is(err, syscall.EACCES):
		return "choose a port that this user may open with"
	}
	return "give"
}

func addrOf(listener net.Listener) netip.AddrPort { return accept.Plain(listener.Addr()) }

// reachable returns the address at which this machine reaches a listener.
func reachable(listener net.Listener) string {
	if listener == nil {
		return ""
	}
	at := addrOf(listener)
	if at.Addr().IsUnspecified() {
		return hostPort(loopback, int(at.Port()))
	}
	return at.String()
}

// advertise decides the address in routes and in message ids, both of which clients dial.
func (s *settings) advertise(ctx context.Context, p *ports) error {
	at := addrOf(p.broker)
	given := s.Advertise
	if given == "" && (s.Listen == "" || at.Addr().IsUnspecified()) {
		given = s.conf.Host
	}
	if given == "" {
		given = reachable(p.broker)
		if at.Addr().IsUnspecified() {
			s.Logger.Warn("clients are sent to " + given + ", which works on this machine only; name its address with --advertise")
		}
	}
	host, portText, err := net.SplitHostPort(given)
	if err != nil {
		host, portText = strings.Trim(given, "[]"), strconv.Itoa(int(at.Port()))
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || host == "" {
		return fault.Invalid("the address to advertise is %q; give HOST or HOST:PORT", given)
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return fmt.Errorf("the address to advertise must go into message ids as a number: %w", err)
	}
	ip := found[0].Unmap()
	for _, other := range found {
		if !ip.Is4() && other.Unmap().Is4() {
			ip = other.Unmap()
		}
	}
	if ip.IsUnspecified() {
		return fault.Invalid("clients can't dial %s; advertise an address of this machine", given)
	}
	p.advertised, p.storeHost = hostPort(host, int(port)), netip.AddrPortFrom(ip, uint16(port))
	return nil
}

// warnOfOverriddenAddresses logs the keys that flags override.
// brokerIP1 is not advertised beside a --listen on one address: the file may be
// that of another machine's broker, to which clients must not be sent.
func (s *settings) warnOfOverriddenAddresses(p ports) {
	at := addrOf(p.broker)
	if host, _, _ := net.SplitHostPort(p.advertised); host != s.conf.Host && s.Advertise != "" {
		s.warnOverridden("brokerIP1", "by --advertise")
	} else if host != s.conf.Host {
		s.warnOverridden("brokerIP1", fmt.Sprintf("by --listen, and clients are sent to %s; to send them to brokerIP1, add --advertise %s", p.advertised, s.conf.Host))
	}
	if s.Listen == "" {
		return
	}
	if host, _, _ := net.SplitHostPort(s.Listen); host != s.conf.BindHost {
		s.warnOverridden("bindAddress", "by --listen")
	}
	if at.Port() != s.conf.Port {
		s.warnOverridden("listenPort", "by --listen")
	}
}

// nameServerIsBeside reports whether the name server listens on the broker's host. On another
// it may be open to a network that the broker is not, so its port then serves routes only.
func (p *ports) nameServerIsBeside() bool {
	return p.namesrv != nil && addrOf(p.namesrv).Addr() == addrOf(p.broker).Addr()
}

func (p *ports) close() {
	for _, listener := range []net.Listener{p.broker, p.namesrv, p.grpc, p.http, p.console, p.vip, p.replicas} {
		if listener != nil {
			_ = listener.Close() // it fails only if a server has closed it
		}
	}
}
