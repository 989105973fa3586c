package replication

import (
	"sync"
	"time"
)

// speedometer counts the bytes that a connection has carried in the last whole second.
type speedometer struct {
	mu            sync.Mutex
	second        int64 // in Unix time
	current, last int64 // the bytes of that second, and of the one before
}

// add counts more bytes, and returns those of the last whole second.
func (s *speedometer) add(bytes int) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch now := time.Now().Unix(); now {
	case s.second:
	case s.second + 1:
		s.second, s.current, s.last = now, 0, s.current
	default:
		s.second, s.current, s.last = now, 0, 0
	}
	s.current += int64(bytes)
	return s.last
}

func (s *speedometer) bytesPerSecond() int64 { return s.add(0) }
