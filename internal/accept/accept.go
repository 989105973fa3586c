// Package accept is the loop that every listener needs.
package accept

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/descriptors"
)

// Each hands a listener's connections to take until the context ends, and then closes it.
func Each(ctx context.Context, listener net.Listener, logger *slog.Logger, take func(net.Conn)) {
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { _ = listener.Close(); close(closed) })
	defer func() { <-closed }() // the caller may listen on the same port next
	for failing := false; ctx.Err() == nil; {
		socket, err := descriptors.Take(listener.Accept)
		if err == nil {
			take(socket)
		} else if ctx.Err() == nil {
			if !failing {
				logger.Error("connections can't be accepted", "address", listener.Addr(), "error", err)
			}
			time.Sleep(50 * time.Millisecond) // for descriptors to be freed
		}
		failing = err != nil
	}
}

// Plain returns a TCP address with IPv4 as such, and without a zone.
func Plain(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap().WithZone(""), at.Port())
}
