package coretest

import (
	"net/netip"

	"github.com/silo/silo/internal/server/core"
	"github.com/silo/silo/internal/server/members"
)

// Session is a client's connection, which keeps the events that it gets.
type Session struct{ Events chan members.Event }

// Addr returns an address on loopback, which nobody dials.
func (*Session) Addr() netip.AddrPort { return netip.MustParseAddrPort("127.0.0.1:1") }

// Notify reports false once Events is full.
func (s *Session) Notify(event members.Event) bool {
	select {
	case s.Events <- event:
		return true
	default:
		return false
	}
}

// unlimited is a memory budget that never runs out.
type unlimited struct{}

func (unlimited) Reserve(int) error { return nil }
func (unlimited) Release()          {}

// Caller returns a caller with a new [Session], and the account of an access key. With
// the key "" it may do anything.
func (b *Broker) Caller(key string) core.Caller {
	session := &Session{make(chan members.Event, 256)}
	return core.Caller{Account: b.Access().Account(session.Addr().Addr(), key), Session: session, Memory: unlimited{}}
}
