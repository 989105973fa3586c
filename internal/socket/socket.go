// Package socket reads and writes TCP connections without involving Go's scheduler.
//
// Package net announces each call as one that may block. That wakes the runtime's monitor thread,
// which then polls every 20 µs, and moves the processor to another thread if a call takes longer.
// But its sockets never block, and that polling costs a twentieth of a busy broker's time.
package socket

import "net"

// WriteBoth writes first and then second, in one system call if it can.
func WriteBoth(conn net.Conn, first, second []byte) (err error) {
	if c, direct := conn.(interface {
		writeBoth(_, _ []byte) (int, error)
	}); direct {
		_, err = c.writeBoth(first, second)
	} else if len(second) == 0 {
		_, err = conn.Write(first)
	} else {
		_, err = (&net.Buffers{first, second}).WriteTo(conn)
	}
	return err
}
