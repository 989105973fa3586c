// Package accept provides the accept loop that all listeners share.
package accept

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/descriptors"
)

// Each calls handle for each connection that listener accepts. When ctx is done, it
// closes the listener and returns.
func Each(ctx context.Context, listener net.Listener, logger *slog.Logger, handle func(net.Conn)) {
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { _ = listener.Close(); close(closed) })
	defer func() { <-closed }() // the caller may listen on the same port next
	for failing := false; ctx.Err() == nil; {
		socket, err := descriptors.Take(listener.Accept)
		if err == nil {
			handle(socket)
		} else if ctx.Err() == nil {
			if !failing {
				logger.Error("connections can't be accepted", "address", listener.Addr(), "error", err)
			}
			time.Sleep(50 * time.Millisecond) // wait for descriptors to be freed
		}
		failing = err != nil
	}
}

// Plain converts a TCP address to an AddrPort, with IPv4 addresses unmapped and without a zone.
func Plain(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap().WithZone(""), at.Port())
}
