package console

import (
	"crypto/rand"
	"crypto/subtle"
	"slices"
	"sync"
	"time"

	"github.com/silo/silo/internal/server/acl"
)

const (
	sessionTime           = 12 * time.Hour
	maxSessions           = 1024
	maxSessionsPerAccount = 32 // so that one account can't sign all others out
)

// sessions is who has signed in. It is kept in memory only, and is safe for concurrent use.
type sessions struct {
	mu  sync.Mutex
	all []session // the oldest first
}

type session struct {
	token   string
	account *acl.Account // as it was at the sign-in
	ends    time.Time
}

// start returns the token of a new session. At a limit, it ends the oldest one.
func (s *sessions) start(account *acl.Account) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var own []int
	for i, other := range s.all {
		if other.account.Key() == account.Key() {
			own = append(own, i)
		}
	}
	if len(own) >= maxSessionsPerAccount {
		s.all = slices.Delete(s.all, own[0], own[0]+1)
	} else if len(s.all) >= maxSessions {
		s.all = slices.Delete(s.all, 0, 1)
	}
	token := rand.Text()
	s.all = append(s.all, session{token, account, time.Now().Add(sessionTime)})
	return token
}

// find returns nil if the token is unknown, or its session is over.
func (s *sessions) find(token string) *acl.Account {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.all, hasToken(token)); i >= 0 && time.Now().Before(s.all[i].ends) {
		return s.all[i].account
	}
	return nil
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, hasToken(token))
}

func hasToken(token string) func(session) bool {
	return func(s session) bool { return subtle.ConstantTimeCompare([]byte(s.token), []byte(token)) == 1 }
}
