package replication

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/silo/silo/internal/store/epoch"
)

// This file has what a master does differently under a controller.

// StartLeader is StartMaster for a master under a controller. Its own epoch is the last of epochs.
func StartLeader(config Config, listener net.Listener, allow []netip.Prefix, epochs epoch.List, set *InSync) *Master {
	m := &Master{Config: config, epochs: epochs, set: set}
	m.start(listener, allow)
	return m
}

// shakeHands tells a replica the epochs, by which it cuts its log, and then reads where it wants to start.
func (m *Master) shakeHands(s *sender, in *bufio.Reader) bool {
	var theirs replicaHandshake
	_ = s.conn.SetReadDeadline(time.Now().Add(m.Silence)) // if this fails, so does the read
	if binary.Read(in, be, &theirs) != nil {
		return false
	}
	l := s.link
	l.id, l.learner = theirs.ID, theirs.Learner == 1
	if theirs.Kind != kindHandshake {
		m.refuse(l.addr, errNoEpochs)
		return false
	} else if l.id == m.set.self {
		m.refuse(l.addr, fmt.Errorf("it has this master's own id, %d; remove brokerIdentity from its directory, and start it again", l.id))
		return false
	}
	list := appendEpochs(nil, m.epochs)
	head, _ := binary.Append(nil, be, masterHandshake{kindHandshake, int32(len(list)), m.sendable(), int32(m.epochs.Last().Number)})
	s.write(append(head, list...))

	asked, err := m.readReport(s.conn, in)
	if err != nil {
		return false // a replica that has to cut its log hangs up first
	}
	if asked == 0 && theirs.FromLastFile != 1 {
		l.from = m.Log.Start()
		return true
	}
	if l.from, err = m.admit(asked); err != nil {
		m.refuse(l.addr, err)
		s.sendRefusal(l.from)
	}
	return err == nil
}

// putEpochHead writes the head of a frame that starts at offset, and returns the confirm offset in it.
func (m *Master) putEpochHead(head []byte, offset int64, size int) (confirmed int64) {
	holder, _ := m.epochs.At(offset)
	confirmed = m.Log.End()
	_, _ = binary.Encode(head, be, epochHead{kindTransfer, int32(size), offset, int32(holder.Number), holder.Start, confirmed}) // it fits
	return confirmed
}
