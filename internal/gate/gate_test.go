package gate

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/silo/silo/internal/descriptors"
	st "github.com/silo/silo/internal/test/storetest"
)

const frame, preface = "\x00\x00\x00\x04rest", "PRI * HTTP/2.0"

// open returns the address of a gate that is closed when the test ends.
func open(t *testing.T, config Config) (*Gate, string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	g := New(config)
	g.Serve(listener)
	t.Cleanup(g.Close)
	return g, listener.Addr().String()
}

// say connects, and writes the text a byte at a time.
func say(t *testing.T, address string, secure bool, text string) net.Conn {
	conn, err := net.Dial("tcp", address)
	st.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	st.Must(t, conn.SetDeadline(time.Now().Add(st.Patience)))
	if secure {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	}
	for i := range text {
		_, _ = io.WriteString(conn, text[i:i+1]) // the gate may have closed the connection
	}
	return conn
}

type taken chan *Conn

func (frontEnd taken) takeOver(c *Conn) { frontEnd <- c }

func (frontEnd taken) next(t *testing.T) *Conn {
	select {
	case c := <-frontEnd:
		t.Cleanup(func() { _ = c.Close() })
		return c
	case <-time.After(st.Patience):
		t.Fatal("the front end gets no connection")
		return nil
	}
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want the connection closed", err)
	}
}

func TestEachProtocolReachesItsFrontEndWhole(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // only for its certificate
	lender.Close()
	remoting, grpc := make(taken, 1), make(taken, 1)
	_, address := open(t, Config{Remoting: remoting.takeOver, GRPC: grpc.takeOver, TLS: &tls.Config{Certificates: lender.TLS.Certificates}, RequireTLS: true})
	for text, frontEnd := range map[string]taken{frame: remoting, "POST / HTTP/1.1": remoting, preface: grpc} {
		for _, secure := range []bool{false, true} {
			say(t, address, secure, text)
			c, got := frontEnd.next(t), make([]byte, len(text))
			st.Must(t, st.ErrorOf(io.ReadFull(c, got)))
			if string(got) != text || errors.Is(c.Refusal, ErrPlainText) == secure {
				t.Errorf("%q with TLS %v arrives as %q, with the refusal %v", text, secure, got, c.Refusal)
			}
		}
	}
}

func TestWhatNoFrontEndTakesIsClosed(t *testing.T) {
	g, address := open(t, Config{GRPC: make(taken, 1).takeOver})
	wantClosed(t, say(t, address, false, frame))
	wantClosed(t, say(t, address, true, "x"))
	silent := say(t, address, false, "PR")
	st.Eventually(t, "the connection to count", func() bool { return g.Undecided() == 1 })
	g.Close()
	wantClosed(t, silent)
	st.WantEqual(t, "the open connections", g.open.Load(), 0)
}

func TestProtocolsShareTheLimit(t *testing.T) {
	frontEnd := make(taken, 1)
	_, address := open(t, Config{Remoting: frontEnd.takeOver, GRPC: frontEnd.takeOver, Connections: 1})
	say(t, address, false, frame)
	first := frontEnd.next(t)
	say(t, address, false, preface)
	second := frontEnd.next(t)
	st.WantError(t, second.Refusal, ErrFull, "1 connections")
	st.Must(t, errors.Join(first.Refusal, first.Close(), second.Close()))
	say(t, address, false, preface)
	st.Must(t, frontEnd.next(t).Refusal)
}

func TestGatesShareOneLimitOnOpenFiles(t *testing.T) {
	others := int64(descriptors.Shares().Connections - 1)
	openInProcess.Add(others)
	defer openInProcess.Add(-others)
	frontEnd := make(taken, 1)
	_, first := open(t, Config{Remoting: frontEnd.takeOver})
	_, second := open(t, Config{GRPC: frontEnd.takeOver})
	say(t, first, false, frame)
	st.Must(t, frontEnd.next(t).Refusal)
	say(t, second, false, preface)
	st.WantError(t, frontEnd.next(t).Refusal, ErrFull, "ulimit -n")
}
