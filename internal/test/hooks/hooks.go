// Package hooks lets this module's tests put a file system, a clock or a network of their own
// under the public API, without that API knowing of them.
package hooks

import (
	"context"
	"net"
	"time"

	"github.com/silo/silo/internal/vfs"
)

type key struct{}

// WithFS returns a context under which a store is opened on fsys.
func WithFS(ctx context.Context, fsys vfs.FS) context.Context {
	return context.WithValue(ctx, key{}, fsys)
}

// FS returns the file system that WithFS has set, or else the real one.
func FS(ctx context.Context) vfs.FS {
	if fsys, ok := ctx.Value(key{}).(vfs.FS); ok {
		return fsys
	}
	return vfs.OS
}

type clockKey struct{}

// WithClock returns a context under which a store is opened with a wall clock of
// its own, one that can be stepped.
func WithClock(ctx context.Context, now func() time.Time) context.Context {
	return context.WithValue(ctx, clockKey{}, now)
}

// Clock returns the clock that WithClock has set, or else the real one.
func Clock(ctx context.Context) func() time.Time {
	if now, ok := ctx.Value(clockKey{}).(func() time.Time); ok {
		return now
	}
	return time.Now
}

// Network makes TCP connections. Addresses are HOST:PORT.
type Network interface {
	Listen(ctx context.Context, address string) (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// TCP is the real network.
type TCP struct{}

// Listen opens a port.
func (TCP) Listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// Dial connects to a port.
func (TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

type networkKey struct{}

// WithNetwork returns a context under which a broker or a controller is started on network.
func WithNetwork(ctx context.Context, network Network) context.Context {
	return context.WithValue(ctx, networkKey{}, network)
}

// Net returns the network that WithNetwork has set, or else the real one.
func Net(ctx context.Context) Network {
	if network, ok := ctx.Value(networkKey{}).(Network); ok {
		return network
	}
	return TCP{}
}
