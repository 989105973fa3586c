package broker

import (
	"context"
	"net"

	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/console"
	"github.com/silo/silo/internal/server/core"
)

// listenForConsole returns nil if no console is asked for.
func (s *settings) listenForConsole(ctx context.Context) (net.Listener, error) {
	if s.Console == "" && (s.ConsolePublic || len(s.ConsoleHosts) > 0) {
		return nil, fault.Invalid("--console-host and --console-public concern the console; give an address for that too (--console)")
	}
	hasACL := s.guarded()
	// Without --console-public, the refusal below takes the place of open's warning.
	listener, err := s.open(ctx, "console", "--console", s.Console, hasACL || !s.ConsolePublic)
	if listener != nil && !addrOf(listener).Addr().IsLoopback() && !hasACL && !s.ConsolePublic {
		_ = listener.Close() // nothing has been accepted
		return nil, fault.Invalid("the console would listen on %s, beyond loopback, and without access control whoever can reach it could read and delete every message; "+
			"give --console 127.0.0.1:PORT, or --acl, or allow that with --console-public", s.Console)
	}
	return listener, err
}

func (b *Broker) serveConsole(c *core.Core) *console.Server {
	s := b.settings
	return console.Serve(console.Config{
		Core: c, TLS: s.tls, RequireTLS: s.TLSRequired, Hosts: append([]string{s.Console, b.Addr()}, s.ConsoleHosts...), Memory: b.memory,
	}, b.lend(b.ports.console))
}

// ConsoleAddr returns the address of [Config.Console], or "".
func (b *Broker) ConsoleAddr() string { return reachable(b.ports.console) }

// ConsoleURL returns where a browser on this machine finds the console, or "".
func (b *Broker) ConsoleURL() string {
	if b.ports.console == nil {
		return ""
	}
	at := addrOf(b.ports.console).Addr()
	if b.settings.TLSRequired || b.current.Load().core.HasAccessControl() && !at.IsLoopback() && !at.IsUnspecified() {
		return "https://" + b.ConsoleAddr() + "/"
	}
	return "http://" + b.ConsoleAddr() + "/"
}
