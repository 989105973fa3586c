package transport

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/silo/silo/internal/buffers"
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/budget"
	"github.com/silo/silo/internal/server/core"
)

const (
	// envelopeBytes is how much a request may have besides a body of the largest size.
	envelopeBytes = 1 << 20
	// A request takes requestWeight times its size: it is read, decoded, and copied by the store.
	requestWeight = 3
	// A field of two bytes can take fieldBytes once it is decoded. So the fields
	// of a request over uncountedBytes are counted first.
	fieldBytes, maxFields, uncountedBytes = 160, 100_000, 4 << 10
	// maxWaiters limits the large requests that wait for memory, and the small ones. Each
	// holds up to streamWindow bytes meanwhile.
	maxWaiters = 256
)

// ErrTooLarge is the kind of the refusal of a request that is too large to be read.
var ErrTooLarge = errors.New("the request is too large")

func (s *Server) maxRequestBytes() int { return s.limits.MessageBytes + envelopeBytes }

// stream is what a handler receives from and sends to.
type stream struct {
	grpc.ServerStream
	call   *Call
	method *grpc.StreamDesc
	prefix [5]byte // of a message: whether it is compressed, and its size
}

// rawStream is how grpc-go itself reads a message. Its documented API has no way to
// learn a message's size before all of it is in memory.
type rawStream interface {
	ReadMessageHeader(prefix []byte) error
	Read(n int) (mem.BufferSlice, error)
}

// RecvMsg leaves a refusal of the only request of a call to the handler, which can
// answer in the way of its protocol. In a stream of requests, a refusal is an error.
func (s *stream) RecvMsg(m any) error {
	c, single := s.call, !s.method.ClientStreams
	if single && c.refusal != nil {
		return nil
	}
	raw, ok := grpc.ServerTransportStreamFromContext(s.Context()).(rawStream)
	if !ok { // the program that embeds the broker has another version of grpc-go
		return s.ServerStream.RecvMsg(m)
	}
	err := s.receive(raw, m.(proto.Message))
	if interruption := c.endReading(); interruption != nil {
		err = interruption
	}
	if err != nil || !single {
		c.Release() // a stream lasts long, and its messages are handled one at a time
	}
	code := codes.ResourceExhausted
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrUnavailable):
		code = codes.Unavailable
	case !errors.Is(err, core.ErrBusy) && !errors.Is(err, ErrTooLarge):
		return err
	}
	if !single {
		return status.Error(code, err.Error())
	}
	c.refusal = err
	proto.Reset(m.(proto.Message))
	return nil
}

func malformed(format string, args ...any) error {
	return status.Errorf(codes.Internal, format, args...)
}

func (s *stream) receive(raw rawStream, m proto.Message) error {
	c, single := s.call, !s.method.ClientStreams
	since := time.Duration(untimed)
	if single {
		since = now()
	}
	c.awaitClient(since)
	if err := raw.ReadMessageHeader(s.prefix[:]); errors.Is(err, io.EOF) && single {
		return malformed("the call has no request")
	} else if err != nil {
		return err
	}
	compressed, size := s.prefix[0] != 0, int64(binary.BigEndian.Uint32(s.prefix[1:]))
	if err := c.checkSize(size); err != nil {
		return err
	}
	if err := c.claimRequest(int(size)); err != nil {
		return err
	}
	buffer := buffers.Get(int(size))
	defer buffers.Put(buffer)
	data := (*buffer)[:size]
	if err := c.fill(raw, data); err != nil {
		return err
	}
	// Anything further would stay in memory for as long as the call lasts.
	if single {
		if err := raw.ReadMessageHeader(s.prefix[:]); err == nil {
			return malformed("the call has more than one request")
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	if compressed {
		var err error
		if data, err = s.expand(data); err != nil {
			return err
		}
	}
	return s.decode(data, m)
}

func (c *Call) checkSize(size int64) error {
	if s := c.conn.server; size > int64(s.maxRequestBytes()) {
		return fault.New(ErrTooLarge, "the request has %d bytes, and a message's body may have %d; send less at once, or raise maxMessageSize", size, s.limits.MessageBytes)
	}
	return nil
}

// claimRequest claims the memory for a request, and waits for it if necessary. A connection's
// first few small requests need none, so they are served whatever other clients do.
func (c *Call) claimRequest(size int) error {
	conn, s := c.conn, c.conn.server
	conn.mu.Lock()
	free := conn.unclaimed+size <= unclaimedBytes
	if free {
		conn.unclaimed += size
		c.unclaimed += size
	}
	conn.mu.Unlock()
	if free {
		return nil
	}
	waiters := &s.smallWaiters
	if requestWeight*size > budget.MaxSmallClaim {
		waiters = &s.largeWaiters
	}
	defer waiters.Add(-1)
	if waiters.Add(1) > maxWaiters {
		return c.tryClaim(requestWeight * size)
	}
	c.awaitClient(untimed) // this wait is not the client's fault
	return c.await(requestWeight * size)
}

// fill reads all of data, piece by piece.
func (c *Call) fill(raw rawStream, data []byte) error {
	for len(data) > 0 {
		c.awaitClient(now())
		piece, err := raw.Read(min(len(data), budget.PieceBytes))
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
			return malformed("the request is shorter than its prefix says")
		} else if err != nil {
			return err
		}
		data = data[piece.CopyTo(data):]
		piece.Free()
	}
	return nil
}

// awaitClient lets a shortage of memory, or the server's stop, interrupt the call until endReading.
func (c *Call) awaitClient(since time.Duration) {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	c.conn.reading[c] = since
	if c.conn.server.ctx.Err() != nil { // stopReading may have run already
		c.interrupt(errStopping)
	}
}

// interrupt makes the call's reads fail. A small response can still be sent. The caller holds conn.mu.
func (c *Call) interrupt(reason error) {
	c.interruption = reason
	c.cancel()
}

func (c *Call) endReading() (interruption error) {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	delete(c.conn.reading, c)
	return c.interruption
}

// expand returns the content of a gzip stream. It claims the size that the stream's last
// four bytes declare, and reads no more than that.
func (s *stream) expand(data []byte) ([]byte, error) {
	// Otherwise grpc-go may compress the responses too, into memory that is not counted.
	_ = grpc.SetSendCompressor(s.Context(), encoding.Identity)
	in, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, malformed("the request is compressed, but not with gzip: %v", err)
	}
	size := int64(binary.LittleEndian.Uint32(data[len(data)-4:])) // its header alone is longer
	if err := s.call.checkSize(size); err != nil {
		return nil, err
	}
	if size > unclaimedBytes {
		if err := s.call.tryClaim(requestWeight * int(size)); err != nil {
			return nil, err
		}
	}
	out := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if n, err := out.ReadFrom(io.LimitReader(in, size+1)); err != nil || n != size {
		return nil, malformed("the request's gzip data is damaged, or is in several parts")
	}
	return out.Bytes(), nil
}

func (s *stream) decode(data []byte, m proto.Message) error {
	if len(data) > uncountedBytes {
		fields := countFields(data, m.ProtoReflect().Descriptor(), 0)
		if fields > maxFields {
			return fault.New(ErrTooLarge, "the request has over %d fields; send less at once", maxFields)
		}
		if fields*fieldBytes > unclaimedBytes {
			if err := s.call.tryClaim(fields * fieldBytes); err != nil {
				return err
			}
		}
	}
	if s.method.ServerStreams && !s.method.ClientStreams { // it may wait long, and keeps its request meanwhile
		if err := s.call.keep(len(data)); err != nil {
			return err
		}
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}).Unmarshal(data, m); err != nil {
		return malformed("the request can't be decoded: %v", err)
	}
	return nil
}

const maxDepth = 32

// countFields counts the fields of an encoded message, and of those in it, as far as they can be decoded.
func countFields(data []byte, message protoreflect.MessageDescriptor, depth int) (count int) {
	for len(data) > 0 && count <= maxFields && depth <= maxDepth {
		number, kind, tagBytes := protowire.ConsumeTag(data)
		if tagBytes < 0 {
			break
		}
		valueBytes := protowire.ConsumeFieldValue(number, kind, data[tagBytes:])
		if valueBytes < 0 {
			break
		}
		count++
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(data[tagBytes:])
			count += countFields(inner, field.Message(), depth+1)
		}
		data = data[tagBytes+valueBytes:]
	}
	return count
}
