package transport

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/silo/silo/internal/gate"
	"github.com/silo/silo/internal/server/core"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestRequestsUpToTheLimitArriveWhole(t *testing.T) {
	c := listen(t, Config{}).dial()
	for _, size := range []int{0, 1000, unclaimedBytes, streamWindow, 4 << 20, 4<<20 + 1} {
		c.takes(size)
	}
	c.want("Measure", &blob{Value: make([]byte, 6<<20)}, "refused as the request is too large", "maxMessageSize")
	c.takes(1)
	stream := c.open(t.Context(), "Chat", strings.Repeat("x", 6<<20))
	wantCode(t, stream.RecvMsg(new(blob)), codes.ResourceExhausted)
}

func TestARequestOfCountlessFieldsIsNotDecoded(t *testing.T) {
	c := listen(t, Config{}).dial()
	list := func(values int) *structpb.ListValue {
		inner := structpb.NewListValue(&structpb.ListValue{Values: make([]*structpb.Value, values)})
		return &structpb.ListValue{Values: []*structpb.Value{inner}}
	}
	st.WantEqual(t, "the answer", c.ask(t.Context(), "Count", list(10_000)), "1")
	c.want("Count", list(maxFields), "too large", "fields")
}

func TestCompressedRequestsAreBounded(t *testing.T) {
	r := listen(t, Config{Limits: Limits{MessageBytes: 1 << 20}})
	c := r.dial(grpc.WithCompressor(grpc.NewGZIPCompressor())) //nolint:staticcheck // its successor would change the whole process
	c.takes(1 << 20)
	c.want("Measure", &blob{Value: make([]byte, 3<<20)}, "too large")

	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	st.Must(t, st.ErrorOf(out.Write(make([]byte, 3<<20))))
	st.Must(t, out.Close())
	understated := append(packed.Bytes()[:packed.Len()-4], 1, 0, 0, 0)
	b := r.connect()
	b.call("Measure", prefixed(1, len(understated), understated), true)
	b.want("gzip data is damaged")
}

func TestAMalformedRequestFailsItsCallOnly(t *testing.T) {
	b := listen(t, Config{}).connect()
	for want, data := range map[string][]byte{
		"no request":       nil,
		"shorter":          prefixed(0, 9, []byte("x")),
		"more than one":    prefixed(0, 0, prefixed(0, 0, nil)),
		"can't be decoded": prefixed(0, 1, []byte{0xff}),
		"not with gzip":    prefixed(1, 1, []byte{0}),
		"4294967295 bytes": prefixed(0, 1<<32-1, nil),
	} {
		b.call("Measure", data, true)
		b.want(want)
	}
}

func TestAPanicFailsOneCall(t *testing.T) {
	c := listen(t, Config{}).dial()
	c.want("Panic", text(""), "Internal", "broken")
	c.takes(1)
}

func TestCallsAreCounted(t *testing.T) {
	r := listen(t, Config{})
	c := r.dial()
	c.takes(1)
	c.want("Other", text(""), "Unimplemented", "/test/Other")
	c.want("Measure", &blob{Value: make([]byte, 6<<20)}, "too large")
	ctx, hangUp := context.WithCancel(t.Context())
	next(t, c.open(ctx, "Chat", ""))
	hangUp()
	r.awaitCalls(0)
	st.WantEqual(t, "the counts", r.Counts(), core.RequestCounts{Connections: 1, Requests: 4, Refusals: 2})
}

func TestCallLimits(t *testing.T) {
	r := listen(t, Config{Limits: Limits{Calls: 3, CallsPerConn: 2}})
	ctx, hangUp := context.WithCancel(t.Context())
	first, second := r.dial(), r.dial()
	first.open(ctx, "Fetch", "0 later")
	first.open(ctx, "Fetch", "0 later")
	r.awaitCalls(2)
	heldBack := make(chan string)
	go func() { heldBack <- first.ask(t.Context(), "Measure", text("abc")) }()
	second.open(t.Context(), "Fetch", "0 later")
	r.awaitCalls(3)
	second.want("Measure", text(""), "refused as busy", "the limit is 3")
	st.WantEqual(t, "the calls that have come", r.Counts().Requests, 4)
	hangUp()
	if answer := <-heldBack; answer != "3" { // it can overtake the end of the calls that were cancelled
		wantWords(t, answer, "refused as busy")
	}
	r.awaitCalls(1)
	first.takes(1)
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	r := listen(t, Config{Limits: Limits{Connections: 1}})
	first := r.dial()
	first.takes(1)
	second := r.connect()
	second.call("Measure", prefixed(0, 0, nil), true)
	second.want("1 connections, which is the limit")
	r.awaitConnections(1)
	st.Must(t, first.Close())
	r.awaitConnections(0)
	r.dial().takes(1)
}

func TestHeaderLimit(t *testing.T) {
	c := listen(t, Config{}).dial()
	c.takes(1) // now the client knows the limit
	with := func(size int) string {
		return c.ask(metadata.AppendToOutgoingContext(t.Context(), "x", strings.Repeat("x", size)), "Measure", text("abc"))
	}
	st.WantEqual(t, "the answer", with(maxHeaderBytes/2), "3")
	wantWords(t, with(maxHeaderBytes), "header list size", "16384")
}

func TestADeadClientIsNoticed(t *testing.T) {
	t.Parallel()
	r := listen(t, Config{Limits: Limits{Ping: time.Second}}) // grpc-go takes no less
	alive := r.dial().open(t.Context(), "Chat", "")
	next(t, alive)
	r.connect().call("Chat", nil, false)
	r.awaitCalls(2)
	r.awaitCalls(1)
	r.awaitConnections(1)
	st.Must(t, alive.SendMsg(text("abc")))
	st.WantEqual(t, "the answer", string(next(t, alive)), "3")
}

func TestAnIdleClientIsSentAway(t *testing.T) {
	b := listen(t, Config{Limits: Limits{Idle: 200 * time.Millisecond}}).connect()
	for {
		frame, err := b.ReadFrame()
		st.Must(t, err)
		if frame.Header().Type == http2.FrameGoAway {
			return
		}
	}
}

func TestAClientMayPingAtWill(t *testing.T) {
	b := listen(t, Config{}).connect()
	for range 10 {
		st.Must(t, b.WritePing(false, [8]byte{}))
	}
	b.call("Panic", prefixed(0, 0, nil), true)
	b.want("broken")
}

func TestTLSCanBeRequired(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // only for its certificate
	lender.Close()
	r := listen(t, Config{TLS: &tls.Config{Certificates: lender.TLS.Certificates, NextProtos: []string{"h2"}}, RequireTLS: true})
	r.dial(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}))).takes(1 << 20)
	r.dial().want("Measure", text(""), "refused as "+core.ErrDenied.Error(), "turn TLS on")
}

func TestAPortCanServeRoutesOnly(t *testing.T) {
	r, listener := listen(t, Config{}), freePort(t)
	shared := gate.New(gate.Config{GRPC: r.TakeOverForRoutes})
	defer shared.Close()
	shared.Serve(listener)
	r.address = listener.Addr().String()
	c := r.dial()
	st.WantEqual(t, "the answer", c.ask(t.Context(), "QueryRoute", text("abc")), "3")
	c.want("Measure", text(""), "refused as "+core.ErrDenied.Error(), "routes only")
}

func TestCloseAnswersWhatIsUnderWay(t *testing.T) {
	r := listen(t, Config{})
	c := r.dial()
	waiting, chatting := c.open(t.Context(), "Fetch", "1000000 later"), c.open(t.Context(), "Chat", "")
	next(t, chatting)
	halfSent := r.connect()
	halfSent.call("Measure", prefixed(0, 9, nil), false)
	r.awaitCalls(3)
	closed := make(chan struct{})
	go func() { r.Close(); close(closed) }()
	st.WantEqual(t, "the size of the response", len(next(t, waiting)), 1_000_000)
	wantCode(t, chatting.RecvMsg(new(blob)), codes.Unavailable)
	halfSent.want("the broker is stopping")
	st.Must(t, halfSent.socket.Close())
	<-closed
}

func TestCloseDoesNotWaitForeverForAClient(t *testing.T) {
	r := listen(t, Config{Limits: Limits{Stop: 50 * time.Millisecond}})
	r.dial().open(t.Context(), "Fetch", "1000000 later")
	r.connect().call("Measure", prefixed(0, 9, nil), false)
	r.awaitCalls(2)
	r.Close()
}
