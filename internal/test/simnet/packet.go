package simnet

import (
	"slices"
	"syscall"
	"time"
)

type kind int

const (
	connect  kind = iota // SYN
	accepted             // SYN and ACK
	data
	end   // FIN
	reset // RST
)

type packet struct {
	kind  kind
	bytes []byte
	due   time.Time // it also waits for the packets before it
}

// send puts a packet on its way to the peer.
func (c *conn) send(p packet) {
	if c.link.drops > 0 {
		c.mute()
	}
	if c.muted || c.network.hosts[c.local.Addr()] == nil {
		return
	}
	delay := c.network.delay(c.link)
	p.due = time.Now().Add(delay)
	c.outgoing = append(c.outgoing, p)
	if len(c.outgoing) > 1 {
		return
	}
	c.link.senders = append(c.link.senders, c)
	if c.timer == nil {
		c.timer = time.AfterFunc(delay, c.deliver)
	} else {
		c.timer.Reset(delay)
	}
}

// deliver hands the peer the packets that are due.
func (c *conn) deliver() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.link.holds > 0 {
		return // the release sets the timer again
	}
	for len(c.outgoing) > 0 {
		p := c.outgoing[0]
		if wait := time.Until(p.due); wait > 0 {
			c.timer.Reset(wait)
			return
		}
		c.outgoing = c.outgoing[1:]
		c.peer.receive(p)
	}
	c.discard()
}

// discard takes the connection's packets off its link.
func (c *conn) discard() {
	c.outgoing = nil
	c.link.senders = slices.DeleteFunc(c.link.senders, func(other *conn) bool { return other == c })
}

func (c *conn) mute() {
	c.muted = true
	c.discard()
}

func (c *conn) receive(p packet) {
	host := c.network.hosts[c.local.Addr()]
	switch {
	case host == nil: // it is off
	case p.kind == connect:
		c.answer(host)
	case c.closed || c.process == nil || c.err != nil:
		if p.kind == data {
			c.send(packet{kind: reset})
		}
	case p.kind == accepted:
		c.connected = true
	case p.kind == data:
		c.received.Write(p.bytes)
	case p.kind == end:
		c.gotEnd = true
	case p.kind == reset:
		c.fail(syscall.ECONNRESET)
	}
	c.changed.Broadcast()
}

// answer takes or refuses a new connection.
func (c *conn) answer(host *Process) {
	switch l := host.listeners[c.local.Port()]; {
	case l == nil:
		c.send(packet{kind: reset})
	case len(l.backlog) < Backlog:
		host.adopt(c)
		l.backlog = append(l.backlog, c)
		l.changed.Broadcast()
		c.send(packet{kind: accepted})
	}
}
