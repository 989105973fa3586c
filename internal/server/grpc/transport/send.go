package transport

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/server/budget"
)

// response is an encoded message that grpc-go has queued. It is a [mem.BufferPool] for its own
// buffer, so it learns when grpc-go has written that, or has dropped it with its call.
type response struct {
	conn     *Conn
	claimed  int64
	queuedAt time.Duration
	parts    [1]mem.Buffer
}

func (r *response) Get(int) *[]byte { panic("grpc-go takes no buffers from the pool of a buffer") }

func (r *response) Put(buffer *[]byte) {
	buffers.Put(buffer)
	c := r.conn
	c.mu.Lock()
	closed := c.closed // then the claim has been freed
	if !closed {
		delete(c.unwritten, r)
		c.queued -= r.claimed
	}
	c.mu.Unlock()
	if !closed {
		c.server.memory.Add(-r.claimed)
	}
}

// SendMsg returns once the message is queued. It keeps no reference to m.
func (s *stream) SendMsg(m any) error {
	message := m.(proto.Message)
	// Even the smallest of these buffers is large enough for grpc-go to give it back.
	buffer := buffers.Get(proto.Size(message))
	r, err := s.call.queue(int64(cap(*buffer)))
	if err != nil {
		buffers.Put(buffer)
		return err
	}
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(*buffer, message)
	if err != nil {
		r.Put(buffer)
		return status.Errorf(codes.Internal, "the response can't be encoded: %v", err)
	}
	*buffer = data
	r.parts[0] = mem.NewBuffer(buffer, r)
	return s.ServerStream.SendMsg(r)
}

// queue claims the memory for a response, from the call's claim as far as that goes. It never
// waits, and never refuses a small response: that may be the answer to a send that is stored.
func (c *Call) queue(size int64) (*response, error) {
	conn, memory := c.conn, c.conn.server.memory
	r := &response{conn: conn, claimed: memory.Clamp(int(size)), queuedAt: now()}
	overdrawn := false
	defer func() { // after the unlock
		if overdrawn {
			conn.close(budget.ErrStalled)
		}
	}()
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.closed {
		return nil, status.Error(codes.Unavailable, "the connection has ended")
	}
	own := min(c.claimed, r.claimed)
	if more := r.claimed - own; more > 0 && !memory.TryTake(more) {
		if more > unclaimedBytes {
			return nil, status.Error(codes.ResourceExhausted, memory.Refusal().Error())
		}
		// Clients that don't read could pile up small responses faster than shed notices.
		overdrawn = conn.queued > streamWindow && memory.Used() > memory.Limit()+memory.Limit()/8
		memory.Add(more)
	}
	c.claimed -= own
	conn.queued += r.claimed
	conn.unwritten[r] = struct{}{}
	return r, nil
}

// codec hands grpc-go the responses that SendMsg has encoded.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(*response).parts[:], nil }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	return proto.Unmarshal(data.Materialize(), v.(proto.Message))
}
