package members

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/silo/silo/internal/record"
)

// Requester is a Session whose protocol can carry the reply to a request message.
type Requester interface {
	Session
	// Push sends a reply. It never blocks, and keeps no reference to the reply. Unless
	// it fails, the caller must call confirmed, which waits for the client's answer.
	Push(*Reply) (confirmed func(context.Context) error, err error)
}

// Reply is a responder's message, as its requester gets it.
type Reply struct {
	Queue                         record.Queue
	Body                          []byte
	Properties                    record.Properties
	SysFlag, Flag, ReconsumeTimes int32
	BornMillis, StoreMillis       int64
	BornHost, StoreHost           netip.AddrPort
	// These are as the responder has sent them. Java's client requires them.
	ProducerGroup, Template string
	TemplateQueues          int
}

// maxSessionIDs bounds the ids under which one session gets replies. Clients use one.
const maxSessionIDs = 4

// Requesters finds the session of a producer by its client id. The zero value is ready,
// and safe for concurrent use.
type Requesters struct {
	mu   sync.RWMutex
	ids  map[Session][]string    // the latest is last
	byID map[string][]registrant // likewise
}

type registrant struct {
	session     Requester
	account     string
	byHeartbeat bool
}

// Register records the id in a producer's heartbeat.
func (r *Requesters) Register(m Member) { r.add(m, true) }

// Presume records the id in a request message, which can come long before the first
// heartbeat. That is weaker evidence, since a client may pass on another's request. So it
// counts only for a session without an id, and only while no heartbeat has the same id.
func (r *Requesters) Presume(m Member) { r.add(m, false) }

func (r *Requesters) add(m Member, byHeartbeat bool) {
	session, takesReplies := m.Session.(Requester)
	if !takesReplies {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !byHeartbeat && len(r.ids[session]) > 0 {
		return
	}
	if r.ids == nil {
		r.ids, r.byID = map[Session][]string{}, map[string][]registrant{}
	}
	r.remove(session, m.ClientID)
	if ids := r.ids[session]; len(ids) == maxSessionIDs {
		r.remove(session, ids[0])
	}
	r.ids[session] = append(r.ids[session], m.ClientID)
	r.byID[m.ClientID] = append(r.byID[m.ClientID], registrant{session, m.Account, byHeartbeat})
}

func (r *Requesters) remove(session Session, id string) {
	r.ids[session] = slices.DeleteFunc(r.ids[session], func(other string) bool { return other == id })
	r.byID[id] = slices.DeleteFunc(r.byID[id], func(other registrant) bool { return other.session == session })
	if len(r.ids[session]) == 0 {
		delete(r.ids, session)
	}
	if len(r.byID[id]) == 0 {
		delete(r.byID, id)
	}
}

// Forget drops a session's ids.
func (r *Requesters) Forget(session Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.ids[session]) > 0 {
		r.remove(session, r.ids[session][0])
	}
}

// Find returns the session that was last heard from under an id. Any producer can claim
// any id, so it fails if several accounts do: one of them would get the other's replies.
func (r *Requesters) Find(id string) (Requester, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := r.byID[id]
	byHeartbeat := slices.ContainsFunc(all, func(other registrant) bool { return other.byHeartbeat })
	var latest registrant
	for _, next := range all {
		if next.byHeartbeat != byHeartbeat {
			continue
		}
		if latest.session != nil && latest.account != next.account {
			return nil, fmt.Errorf("producers of several accounts have the client id %.255q; give each its own instanceName", id)
		}
		latest = next
	}
	if latest.session == nil {
		return nil, fmt.Errorf("no producer with the client id %.255q is connected to this broker", id)
	}
	return latest.session, nil
}
