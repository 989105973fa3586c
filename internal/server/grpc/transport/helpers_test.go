package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type blob = wrapperspb.BytesValue

func text(s string) *blob { return &blob{Value: []byte(s)} }

// refusalText stands for the status in the body of a response.
func refusalText(err error) *blob {
	for _, kind := range []error{core.ErrBusy, core.ErrDenied, core.ErrUnavailable, ErrTooLarge} {
		if errors.Is(err, kind) {
			return text("refused as " + kind.Error() + ": " + err.Error())
		}
	}
	return text("refused without a kind: " + err.Error())
}

func unary[Request any](name string, answer func(*Request) *blob) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		request := new(Request)
		if err := decode(request); err != nil {
			return nil, err
		}
		if err := CallOf(ctx).Refusal(); err != nil {
			return refusalText(err), nil
		}
		return answer(request), nil
	}}
}

func measure(request *blob) *blob { return text(strconv.Itoa(len(request.Value))) }

// fetch answers a request of "SIZE" with that many bytes. With "SIZE later", it first waits for the server to stop.
func fetch(_ any, stream grpc.ServerStream) error {
	call, request := CallOf(stream.Context()), new(blob)
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	digits, _, later := strings.Cut(string(request.Value), " later")
	size, _ := strconv.Atoi(digits)
	if later {
		call.Release()
		select {
		case <-call.Conn().Context().Done():
		case <-stream.Context().Done():
		}
	}
	if err := errors.Join(call.Refusal(), call.Reserve(size)); err != nil {
		return stream.SendMsg(refusalText(err))
	}
	return stream.SendMsg(&blob{Value: make([]byte, size)})
}

func chat(_ any, stream grpc.ServerStream) error {
	for {
		request := new(blob)
		if err := stream.RecvMsg(request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(measure(request)); err != nil {
			return err
		}
	}
}

var service = grpc.ServiceDesc{
	ServiceName: "test",
	Methods: []grpc.MethodDesc{
		unary("Measure", measure), unary("QueryRoute", measure), unary("Panic", func(*blob) *blob { panic("broken") }),
		unary("Count", func(list *structpb.ListValue) *blob { return text(strconv.Itoa(len(list.Values))) }),
	},
	Streams: []grpc.StreamDesc{
		{StreamName: "Fetch", Handler: fetch, ServerStreams: true},
		{StreamName: "Chat", Handler: chat, ServerStreams: true, ClientStreams: true},
	},
}

type rig struct {
	*Server
	t       *testing.T
	address string
}

func freePort(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	return listener
}

// listen returns a server that must hold nothing once the test has ended.
func listen(t *testing.T, config Config) rig {
	s, listener := NewServer(config), freePort(t)
	s.RegisterService(&service, nil)
	s.Serve(listener)
	t.Cleanup(func() {
		s.Close()
		st.WantEqual(t, "bytes, calls and connections after Close", []int64{s.memory.Used(), s.memory.Requests.Load(), s.Counts().Connections}, []int64{0, 0, 0})
	})
	return rig{s, t, listener.Addr().String()}
}

func (r rig) awaitCalls(n int64) {
	r.t.Helper()
	st.Eventually(r.t, "the calls in progress", func() bool { return r.memory.Requests.Load() == n })
}

func (r rig) awaitConnections(n int64) {
	r.t.Helper()
	st.Eventually(r.t, "the number of connections", func() bool { return r.Counts().Connections == n })
}

// client is grpc-go's client. It takes 64 KiB of a response that the test has not asked for.
type client struct {
	*grpc.ClientConn
	t *testing.T
}

func (r rig) dial(options ...grpc.DialOption) client {
	conn, err := grpc.NewClient(r.address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64 << 20)),
	}, options...)...)
	st.Must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return client{conn, r.t}
}

// ask returns the text of the response, or else that of the error.
func (c client) ask(ctx context.Context, method string, request proto.Message) string {
	response := new(blob)
	if err := c.Invoke(ctx, "/test/"+method, request, response); err != nil {
		return err.Error()
	}
	return string(response.Value)
}

func (c client) want(method string, request proto.Message, words ...string) {
	c.t.Helper()
	wantWords(c.t, c.ask(c.t.Context(), method, request), words...)
}

func (c client) takes(size int) {
	c.t.Helper()
	st.WantEqual(c.t, "the answer", c.ask(c.t.Context(), "Measure", &blob{Value: make([]byte, size)}), strconv.Itoa(size))
}

func (c client) open(ctx context.Context, method, request string) grpc.ClientStream {
	c.t.Helper()
	stream, err := c.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: method == "Chat"}, "/test/"+method)
	st.Must(c.t, err)
	st.Must(c.t, stream.SendMsg(text(request)))
	return stream
}

func next(t *testing.T, stream grpc.ClientStream) []byte {
	t.Helper()
	response := new(blob)
	st.Must(t, stream.RecvMsg(response))
	return response.Value
}

func wantWords(t *testing.T, got string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(got, word) {
			t.Errorf("got %.300q, want %q in it", got, word)
		}
	}
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want the code %v", err, code)
	}
}

// bare is a connection on which a test writes and reads each frame itself.
type bare struct {
	*http2.Framer
	socket net.Conn
	t      *testing.T
	calls  uint32
}

func (r rig) connect() *bare {
	socket, err := net.Dial("tcp", r.address)
	st.Must(r.t, err)
	r.t.Cleanup(func() { _ = socket.Close() })
	st.Must(r.t, socket.SetDeadline(time.Now().Add(st.Patience)))
	st.Must(r.t, st.ErrorOf(io.WriteString(socket, http2.ClientPreface)))
	b := &bare{Framer: http2.NewFramer(socket, socket), socket: socket, t: r.t}
	b.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	st.Must(r.t, b.WriteSettings())
	return b
}

// call starts a call with the given bytes.
func (b *bare) call(method string, data []byte, end bool) {
	b.t.Helper()
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":path", "/test/" + method}, {":authority", "a"}, {"content-type", "application/grpc"}} {
		st.Must(b.t, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	id := 2*b.calls + 1
	b.calls++
	st.Must(b.t, b.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}))
	st.Must(b.t, b.WriteData(id, end, data))
}

// await reads until a response or a status has the word, and reports false if the connection ends first.
func (b *bare) await(word string) bool {
	for {
		frame, err := b.ReadFrame()
		if err != nil {
			return false
		}
		switch frame := frame.(type) {
		case *http2.DataFrame:
			if bytes.Contains(frame.Data(), []byte(word)) {
				return true
			}
		case *http2.MetaHeadersFrame:
			for _, field := range frame.Fields {
				if strings.Contains(field.Value, word) {
					return true
				}
			}
		}
	}
}

func (b *bare) want(word string) {
	b.t.Helper()
	if !b.await(word) {
		b.t.Errorf("no response has %q", word)
	}
}

// prefixed returns data behind the prefix of a message of that size.
func prefixed(compressed byte, size int, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(size)), data...)
}
