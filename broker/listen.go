package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/silo/silo/internal/accept"
	"github.com/silo/silo/internal/fault"
)

const (
	loopback    = "127.0.0.1"
	namesrvPort = 9876
)

// ports is where a broker listens. They are taken before the store is opened,
// which writes the broker's address into every record.
type ports struct {
	broker, namesrv, http, tables net.Listener // all but the first may be nil

	advertised, replication string
	storeHost               netip.AddrPort
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func (s *settings) listen(ctx context.Context) (p ports, err error) {
	host, brokerAt, namesrvAt := cmp.Or(s.conf.BindHost, s.conf.Host, loopback), 0, 0
	if s.ConfigFile != "" {
		brokerAt, namesrvAt = int(s.conf.Port), namesrvPort
	}
	if len(s.conf.NameServers) == 0 {
		s.NamesrvListen = cmp.Or(s.NamesrvListen, hostPort(host, namesrvAt))
	}
	for _, port := range []struct {
		listener            *net.Listener
		what, flag, address string
	}{
		{&p.broker, "broker", "--listen", cmp.Or(s.Listen, hostPort(host, brokerAt))},
		{&p.namesrv, "name server", "--namesrv-listen", s.NamesrvListen},
		{&p.http, "HTTP server", "--http", s.HTTP},
	} {
		if port.address == "" {
			continue
		}
		if *port.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", port.address); err != nil {
			p.close()
			return p, fmt.Errorf("the %s can't listen on %s: %w; %s %s HOST:PORT", port.what, port.address, cause(err), listenCure(err), port.flag)
		}
		if at := addrOf(*port.listener); !at.Addr().IsLoopback() && (s.ACLFile == "" || port.listener == &p.http) {
			s.Logger.Warn("the "+port.what+" listens beyond loopback without access control (ACL), and serves whoever can reach it", "address", at)
		}
	}
	if s.conf.ServesReplicas {
		s.store.Replication.Listen = s.replicationListen(addrOf(p.broker))
		p.tables = s.listenForTables(ctx, addrOf(p.broker))
	}
	if err = s.advertise(ctx, &p); err != nil {
		p.close()
	}
	return p, err
}

// replicationListen is the port after the broker's, as in RocketMQ, unless that was picked freely.
func (s *settings) replicationListen(broker netip.AddrPort) string {
	host, port := broker.Addr().String(), int(s.conf.HAPort)
	if s.conf.HAHost != "" && s.conf.BindHost == "" && s.Listen == "" {
		host = s.conf.HAHost
	}
	if _, asked, _ := net.SplitHostPort(cmp.Or(s.Listen, hostPort(host, int(s.conf.Port)))); port == 0 && asked != "0" {
		port = int(broker.Port()) + 1
	}
	return hostPort(host, port)
}

// listenForTables takes RocketMQ's "VIP" port, two below the broker's: a RocketMQ
// replica asks for topics there and nowhere else. Nothing else needs it, so a master
// starts without it. It returns nil then, and if the broker's port was picked freely.
func (s *settings) listenForTables(ctx context.Context, broker netip.AddrPort) net.Listener {
	if _, asked, _ := net.SplitHostPort(cmp.Or(s.Listen, hostPort("", int(s.conf.Port)))); asked == "0" || broker.Port() <= 2 {
		return nil
	}
	address := hostPort(broker.Addr().String(), int(broker.Port())-2)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		s.Logger.Warn("a RocketMQ replica can't copy this master's topics; free this port, or choose another listenPort", "address", address, "error", cause(err))
	}
	return listener
}

// advertiseReplication takes in where the store has come to serve replicas.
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
		return "stop what listens there, or choose another port with"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "that is no address of this machine, so choose one with"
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

// advertise settles the address in routes and in message ids, both of which clients dial.
func (s *settings) advertise(ctx context.Context, p *ports) error {
	at := addrOf(p.broker)
	given := s.Advertise
	if given == "" && (s.Listen == "" || at.Addr().IsUnspecified()) {
		given = s.conf.Host
	}
	if given == "" {
		if given = reachable(p.broker); at.Addr().IsUnspecified() {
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

func (p *ports) close() {
	for _, listener := range []net.Listener{p.broker, p.namesrv, p.http, p.tables} {
		if listener != nil {
			_ = listener.Close() // nothing has been accepted
		}
	}
}
