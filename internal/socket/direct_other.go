//go:build !linux || race

package socket

import "net"

// Direct returns conn. Only Linux allows raw system calls, and the race detector must see each call.
func Direct(conn net.Conn) net.Conn { return conn }
