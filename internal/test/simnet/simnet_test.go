package simnet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silo/silo/internal/test/hooks"
	"github.com/silo/silo/internal/test/simnet"
)

var (
	here, there = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

	_ hooks.Network = (*simnet.Process)(nil)
)

const address = "192.0.2.2:80"

// rig is a client that is connected to a server.
type rig struct {
	*testing.T
	*simnet.Network
	client, server *simnet.Process
	listener       net.Listener
	near, far      net.Conn
}

func run(t *testing.T, seed uint64, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Network: simnet.New(seed, time.Millisecond)}
		r.client, r.server = r.Start(here), r.Start(there)
		var err error
		r.listener, err = r.server.Listen(t.Context(), address)
		r.is(err, nil)
		r.near, err = r.client.Dial(t.Context(), address)
		r.is(err, nil)
		r.far, err = r.listener.Accept()
		r.is(err, nil)
		test(r)
	})
}

func (r *rig) is(got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Fatalf("got %v, want %v", got, want)
	}
}

func (r *rig) write(c net.Conn, text string) {
	r.Helper()
	_, err := io.WriteString(c, text)
	r.is(err, nil)
}

// reads checks what arrives within a minute, and how reading ends.
func (r *rig) reads(c net.Conn, want string, wantErr error) {
	r.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Minute)) // if it is closed, the read says so
	got, err := io.ReadAll(c)
	if string(got) != want {
		r.Fatalf("read %q, want %q", got, want)
	}
	r.is(err, wantErr)
}

func (r *rig) dials(want error) {
	r.Helper()
	// This ends between two attempts. One that was still under way could take a place in the backlog later.
	ctx, cancel := context.WithTimeout(r.Context(), 4500*time.Millisecond)
	defer cancel()
	_, err := r.client.Dial(ctx, address)
	r.is(err, want)
}

var silence = os.ErrDeadlineExceeded

func TestBytesArriveInOrderAndThenTheEnd(t *testing.T) {
	run(t, 1, func(r *rig) {
		want := ""
		for letter := 'a'; letter <= 'z'; letter++ {
			word := string([]rune{letter, letter - 'a' + 'A', ' '})
			r.write(r.near, word)
			want += word
		}
		r.is(r.near.(interface{ CloseWrite() error }).CloseWrite(), nil)
		r.reads(r.far, want, nil)
		r.write(r.far, "bye")
		r.is(r.far.Close(), nil)
		r.reads(r.near, "bye", nil)
		r.reads(r.far, "", net.ErrClosed)
		if at := r.far.RemoteAddr().(*net.TCPAddr); at.AddrPort().Addr() != here || at.String() != r.near.LocalAddr().String() {
			r.Fatalf("the server sees %s, and the client is at %s", at, r.near.LocalAddr())
		}
	})
}

func TestTheSeedDecidesTheLatencies(t *testing.T) {
	arrivals := func(seed uint64) (times []time.Time) {
		run(t, seed, func(r *rig) {
			for range 10 {
				r.write(r.near, "x")
				_, err := r.far.Read(make([]byte, 1))
				r.is(err, nil)
				times = append(times, time.Now())
			}
		})
		return times
	}
	if first := arrivals(1); !slices.Equal(first, arrivals(1)) || slices.Equal(first, arrivals(2)) {
		t.Fatal("the latencies must depend on the seed, and on nothing else")
	}
}

func TestHeldBytesArriveLate(t *testing.T) {
	run(t, 1, func(r *rig) {
		first, second := r.Hold(here, there), r.Hold(here, there)
		r.write(r.near, "late")
		r.write(r.far, "back")
		r.reads(r.near, "back", silence)
		r.dials(context.DeadlineExceeded)
		first()
		first()
		r.reads(r.far, "", silence)
		second()
		r.reads(r.far, "late", silence)
	})
}

func TestAConnectionThatLostBytesStaysSilent(t *testing.T) {
	run(t, 1, func(r *rig) {
		restore := r.Drop(here, there)
		r.write(r.near, "lost")
		time.AfterFunc(2500*time.Millisecond, restore)
		r.dials(nil) // by trying again
		r.write(r.near, "after the gap")
		r.write(r.far, "back")
		r.reads(r.far, "", silence)
		r.reads(r.near, "back", silence)
	})
}

func TestAResetLosesWhatIsUnderWay(t *testing.T) {
	run(t, 1, func(r *rig) {
		r.write(r.near, "lost")
		r.Reset(there, here)
		r.reads(r.far, "", syscall.ECONNRESET)
		_, err := r.near.Write([]byte("x"))
		r.is(err, syscall.ECONNRESET)
		r.dials(nil)
	})
}

func TestAKillResetsAndRefuses(t *testing.T) {
	run(t, 1, func(r *rig) {
		r.write(r.far, "x")
		time.AfterFunc(time.Second, r.server.Kill)
		r.reads(r.near, "x", syscall.ECONNRESET)
		r.reads(r.far, "", net.ErrClosed)
		r.dials(syscall.ECONNREFUSED)
		_, err := r.listener.Accept()
		r.is(err, net.ErrClosed)
		_, err = r.server.Listen(r.Context(), address)
		r.is(err, net.ErrClosed)
		_, err = r.Start(there).Listen(r.Context(), address)
		r.is(err, nil)
		r.dials(nil)
	})
}

func TestAPowerCutIsSilent(t *testing.T) {
	run(t, 1, func(r *rig) {
		r.server.CutPower()
		r.write(r.near, "unheard")
		r.reads(r.near, "", silence)
		_, err := r.client.Dial(r.Context(), address)
		r.is(err, syscall.ETIMEDOUT)
		r.Start(there)
		r.reads(r.near, "", silence)
		r.write(r.near, "anyone?")
		r.reads(r.near, "", syscall.ECONNRESET)
	})
}

func TestAPowerCutMayLoseTheLastBytes(t *testing.T) {
	outcomes := map[int]bool{}
	for seed := range uint64(20) {
		run(t, seed, func(r *rig) {
			r.write(r.far, "x")
			r.server.CutPower()
			r.is(r.near.SetDeadline(time.Now().Add(time.Second)), nil)
			got, err := io.ReadAll(r.near)
			r.is(err, silence)
			outcomes[len(got)] = true
		})
	}
	if !outcomes[0] || !outcomes[1] {
		t.Fatalf("the numbers of bytes that arrived are %v, want 0 and 1", outcomes)
	}
}

func TestListeners(t *testing.T) {
	run(t, 1, func(r *rig) {
		_, err := r.server.Listen(r.Context(), ":80")
		r.is(err, syscall.EADDRINUSE)
		_, err = r.client.Listen(r.Context(), address)
		r.is(err, syscall.EADDRNOTAVAIL)

		timed := r.listener.(interface{ SetDeadline(time.Time) error })
		time.AfterFunc(time.Second, func() { _ = timed.SetDeadline(time.Unix(1, 0)) })
		_, err = r.listener.Accept()
		r.is(err, os.ErrDeadlineExceeded)
		r.is(timed.SetDeadline(time.Time{}), nil)

		for range simnet.Backlog {
			r.dials(nil)
		}
		r.dials(context.DeadlineExceeded)
		_, err = r.listener.Accept()
		r.is(err, nil)
		waiting, err := r.client.Dial(r.Context(), address)
		r.is(err, nil)
		r.is(r.listener.Close(), nil)
		r.reads(waiting, "", syscall.ECONNRESET)
		r.dials(syscall.ECONNREFUSED)
	})
}
