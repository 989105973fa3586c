package wire

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience limits each wait. Only a failing test waits that long.
const patience = 30 * time.Second

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func echo(r *Request) (Reply, error) { return Reply{Body: bytes.Clone(r.Body), Fields: r.Fields}, nil }

// parker holds pulls until release is closed or the connection ends, and echoes the rest.
func parker(release <-chan struct{}) Handler {
	return func(r *Request) (Reply, error) {
		if r.Code != Pull {
			return echo(r)
		}
		return Later(func() (Reply, error) {
			select {
			case <-release:
			case <-r.Context().Done():
			}
			return Reply{Code: PullNotFound}, nil
		})
	}
}

type rig struct {
	*Server
	t       *testing.T
	address string
}

func listen(t *testing.T, config Config) rig {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s := NewServer(config)
	s.Serve(listener)
	t.Cleanup(s.Close)
	return rig{s, t, listener.Addr().String()}
}

// wire is a connection on which a test writes and reads each frame itself.
type wire struct {
	net.Conn
	t *testing.T
}

func (r rig) connect() wire {
	socket, err := net.Dial("tcp", r.address)
	check(r.t, err)
	r.t.Cleanup(func() { _ = socket.Close() })
	check(r.t, socket.SetDeadline(time.Now().Add(patience)))
	return wire{socket, r.t}
}

func (w wire) write(data []byte) wire {
	w.t.Helper()
	_, err := w.Write(data)
	check(w.t, err)
	return w
}

func (w wire) send(c Command) wire { return w.write(frame(c)) }

func (w wire) expect(opaque int32, code Code, remark string) *Command {
	w.t.Helper()
	c, err := readFrame(w)
	check(w.t, err)
	if c.Opaque != opaque || c.Code != code || c.Flag != flagResponse || !strings.Contains(c.Remark, remark) {
		w.t.Fatalf("got answer %d with code %d and %q, want %d with %d and %q", c.Opaque, c.Code, c.Remark, opaque, code, remark)
	}
	return c
}

func (w wire) works() {
	w.t.Helper()
	w.send(Command{Code: Send, Opaque: 99}).expect(99, Success, "")
}

func (w wire) ends() {
	w.t.Helper()
	if c, err := readFrame(w); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("got %+v and %v, want the connection closed", c, err)
	}
}

func TestAnAnswerHasItsRequestsFormat(t *testing.T) {
	w := listen(t, Config{Handler: echo}).connect()
	for _, size := range []int{0, maxCopiedBytes + 1, readBufferBytes, readBufferBytes + 1, 1 << 20} {
		for _, isBinary := range []bool{false, true} {
			body, value := bytes.Repeat([]byte("abcdefg"), size)[:size], strings.Repeat("\x01", min(size, 32<<10))
			got := w.send(Command{Code: Send, Opaque: 1, Binary: isBinary, Body: body, Fields: Fields{{"i", value}}}).expect(1, Success, "")
			if got.Binary != isBinary || !bytes.Equal(got.Body, body) || got.Fields.Get("i") != value {
				t.Errorf("%d bytes, binary %v: the echo differs", size, isBinary)
			}
		}
	}
}

func TestAWaitingRequestHoldsUpNoOther(t *testing.T) {
	release := make(chan struct{})
	w := listen(t, Config{Handler: parker(release)}).connect()
	w.send(Command{Code: Pull, Opaque: 1}).send(Command{Code: Send, Opaque: 2, Flag: flagOneWay}).send(Command{Opaque: 3, Flag: flagResponse})
	for _, b := range frame(Command{Code: Send, Opaque: 4}) {
		w.write([]byte{b})
	}
	w.expect(4, Success, "")
	close(release)
	w.expect(1, PullNotFound, "")
}

func TestEachAskerGetsItsOwnAnswer(t *testing.T) {
	r := listen(t, Config{Handler: func(r *Request) (Reply, error) {
		answer, _ := echo(r)
		return Later(func() (Reply, error) { return answer, nil })
	}})
	peer, err := r.Dial(t.Context(), r.address, nil)
	check(t, err)
	var askers sync.WaitGroup
	for i := range 200 {
		askers.Go(func() {
			body := fmt.Append(nil, i)
			if got, err := peer.Ask(t.Context(), Command{Code: Send, Body: body}); err != nil || !bytes.Equal(got.Body, body) {
				t.Errorf("request %d got %+v, %v", i, got, err)
			}
		})
	}
	askers.Wait()
}

func TestAPanicFailsOneRequest(t *testing.T) {
	w := listen(t, Config{Handler: func(r *Request) (Reply, error) {
		if r.Code == Pull {
			panic("broken")
		}
		return echo(r)
	}}).connect()
	w.send(Command{Code: Pull}).expect(0, SystemError, "broken")
	w.works()
}

func TestAMalformedFrameClosesItsConnectionOnly(t *testing.T) {
	r := listen(t, Config{Handler: echo})
	bystander := r.connect()
	for name, stream := range map[string]string{
		"no length":         "\x00\x00\x00\x00",
		"negative length":   "\xff\xff\xff\xff",
		"header past frame": "\x00\x00\x00\x08\x00\x00\x00\x05",
		"header too long":   "\x00\x10\x00\x00\x00\x04\x00\x01",
		"unknown format":    "\x00\x00\x00\x04\x02\x00\x00\x00",
		"bad JSON":          "\x00\x00\x00\x05\x00\x00\x00\x01{",
		"short binary":      "\x00\x00\x00\x05\x01\x00\x00\x01x",
		"gRPC":              "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
	} {
		t.Log(name)
		r.connect().write([]byte(stream)).ends()
		bystander.works()
	}
}

func TestFrameLimit(t *testing.T) {
	r := listen(t, Config{Handler: func(*Request) (Reply, error) { return Reply{}, nil }})
	c := Command{Code: Send}
	room := make([]byte, MaxFrameBytes-len(frame(c))+1)
	c.Body = room[1:]
	w := r.connect().write(c.appendHead(nil)).write(c.Body)
	w.expect(0, Success, "")
	c.Body = room
	w.write(c.appendHead(nil)).expect(0, MessageIllegal, "the limit is 16777216") // before any of the body
	w.ends()
}

func TestAnAnswerTooLargeForAFrameIsRefused(t *testing.T) {
	r := listen(t, Config{Handler: func(*Request) (Reply, error) { return Reply{Body: make([]byte, MaxFrameBytes)}, nil }})
	r.connect().send(Command{Code: AllOffsets}).expect(0, SystemError, "more than a frame holds")
}

func TestConnectionLimit(t *testing.T) {
	r := listen(t, Config{Handler: echo, Limits: Limits{Connections: 1}})
	first := r.connect()
	first.works()
	second := r.connect().send(Command{Code: Send})
	second.expect(0, SystemBusy, "1 connections, which is the limit")
	second.ends()
	first.works()
	check(t, errors.Join(first.Close(), second.Close()))
	st.Eventually(t, "the connections to go", func() bool { return r.Counts().Connections == 0 })
	r.connect().works()
}

func TestRequestLimits(t *testing.T) {
	release := make(chan struct{})
	r := listen(t, Config{Handler: parker(release), Limits: Limits{RequestsPerPeer: 2, Requests: 3}})
	pull, first, second := Command{Code: Pull}, r.connect(), r.connect()
	first.send(pull).send(pull).send(pull).expect(0, SystemBusy, "2 for a connection")
	second.works()
	second.send(pull).send(pull).expect(0, SystemBusy, "3 in all")
	close(release)
	second.expect(0, PullNotFound, "")
	st.Eventually(t, "the pulls to end", func() bool { return r.memory.Requests.Load() == 0 })
	second.works()
}

func TestIdlePeersAreDropped(t *testing.T) {
	r := listen(t, Config{Handler: echo, Limits: Limits{Idle: 50 * time.Millisecond}})
	r.connect().ends()
	r.connect().write(frame(Command{Code: Send})[:12]).ends()
}

// stall returns a client that requests far more than the kernel buffers, and reads none of it.
func stall(t *testing.T, limits Limits) (rig, *Peer) {
	peers, large := make(chan *Peer, 1), make([]byte, 8<<20)
	r := listen(t, Config{Limits: limits, Handler: func(r *Request) (Reply, error) {
		if r.Code == Heartbeat {
			peers <- r.Peer
		}
		if r.Code != Pull {
			return echo(r)
		}
		return r.Throttle(func() (Reply, error) {
			return Reply{Body: large}, r.Reserve(len(large))
		})
	}})
	r.connect().write(append(frame(Command{Code: Heartbeat}), bytes.Repeat(frame(Command{Code: Pull}), 20)...))
	return r, <-peers
}

func TestAPeerThatStopsReadingHoldsUpNoOther(t *testing.T) {
	r, stalled := stall(t, Limits{})
	st.Eventually(t, "its answers to wait for their turns", func() bool { return len(stalled.turns) == turnsPerPeer && len(stalled.throttled) == throttledPerPeer })
	if waiting := r.memory.Requests.Load(); waiting > throttledPerPeer {
		t.Errorf("%d of its requests have been read", waiting)
	}
	st.Eventually(t, "notices to be dropped", func() bool { return !stalled.Notify(Command{Body: make([]byte, 256<<10)}) })
	r.connect().works()
}

func TestAPeerThatStopsReadingIsDropped(t *testing.T) {
	r, stalled := stall(t, Limits{Write: 50 * time.Millisecond})
	st.Eventually(t, "it to go", func() bool { return stalled.Closed() && r.Counts().Connections == 0 && r.memory.Requests.Load() == 0 })
}

func TestTLSModes(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // only for its certificate, and a client that trusts it
	lender.Close()
	offered := &tls.Config{Certificates: lender.TLS.Certificates}
	trusting := &tls.Config{RootCAs: lender.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "127.0.0.1"}
	secure := func(r rig) error {
		peer, err := r.Dial(t.Context(), r.address, trusting)
		check(t, err)
		answer, err := peer.Ask(t.Context(), Command{Code: Send, Body: make([]byte, 100<<10)})
		if err != nil {
			return err
		}
		return answer.Err()
	}

	if secure(listen(t, Config{Handler: echo})) == nil {
		t.Error("TLS works without a certificate")
	}
	either := listen(t, Config{Handler: echo, TLS: offered})
	check(t, secure(either))
	either.connect().works()

	only := listen(t, Config{Handler: echo, TLS: offered, RequireTLS: true})
	check(t, secure(only))
	plain := only.connect().send(Command{Code: Send})
	plain.expect(0, NoPermission, "turn TLS on")
	plain.ends()
}

func TestCloseAnswersWhatIsUnderWay(t *testing.T) {
	gone := make(chan *Peer, 1)
	r := listen(t, Config{Handler: parker(nil), Gone: func(p *Peer) { gone <- p }})
	w := r.connect().send(Command{Code: Pull, Opaque: 1})
	w.works()
	r.Close()
	w.expect(1, PullNotFound, "")
	w.ends()
	if p := <-gone; p.Addr().String() != w.LocalAddr().String() || p.Notify(Command{}) {
		t.Errorf("%v has gone, or still takes notices", p.Addr())
	}
}

func TestAnAskerLearnsWhyTheConnectionHasEnded(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	r := listen(t, Config{Handler: echo, TLS: &tls.Config{Certificates: lender.TLS.Certificates}})
	peer, err := r.Dial(t.Context(), r.address, &tls.Config{ServerName: "127.0.0.1"})
	check(t, err)
	if _, err := peer.Ask(t.Context(), Command{Code: Send}); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %v, want the certificate named", err)
	}
}

func TestFewWorkersOutlastABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, release := workers{next: make(chan func())}, make(chan struct{})
		var started atomic.Int32
		for range 3 * maxIdleWorkers {
			w.start(func() { started.Add(1); <-release })
		}
		synctest.Wait()
		if n := started.Load(); n != 3*maxIdleWorkers {
			t.Errorf("%d jobs have started while the others wait", n)
		}
		close(release)
		synctest.Wait()
		if n := w.idle.Load(); n != maxIdleWorkers {
			t.Errorf("%d workers are idle, want %d", n, maxIdleWorkers)
		}
		w.close()
	})
}
