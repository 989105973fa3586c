package wire

import (
	"bytes"
	"strings"
	"testing"
	"unsafe"

	"github.com/silo/silo/internal/server/budget"
	st "github.com/silo/silo/internal/test/storetest"
)

func TestLargeHeadersCountWhileTheirRequestsWait(t *testing.T) {
	release := make(chan struct{})
	r := listen(t, Config{Handler: parker(release), Memory: budget.New(2 << 20)})
	w, large := r.connect(), Fields{{"subscription", strings.Repeat("x", 100<<10)}}
	for opaque := range int32(3) {
		w.send(Command{Code: Pull, Opaque: opaque, Fields: large})
	}
	w.send(Command{Code: Send, Opaque: 3}).expect(2, SystemBusy, "headers")
	w.expect(3, Success, "")
	r.connect().send(Command{Code: Send, Fields: large}).expect(0, Success, "")
	close(release)
	st.Eventually(t, "the bytes to be given back", func() bool { return r.memory.Used() == 0 })
}

// Names outlive their requests, in the tables of topics and groups.
func TestAFieldDoesNotKeepALargeHeaderAlive(t *testing.T) {
	sent := Command{Binary: true, Fields: Fields{{"topic", "orders"}, {"rest", strings.Repeat("x", 100<<10)}}}
	var got Command
	check(t, got.parseHeader(sent.appendBinary(nil), true))
	address := func(s string) uintptr { return uintptr(unsafe.Pointer(unsafe.StringData(s))) }
	if address(got.Fields[1].Value)-address(got.Fields[0].Value) == uintptr(len("orders")+2+len("rest")+4) {
		t.Error("the fields are parts of one string")
	}
}

func TestALengthAloneClaimsNothing(t *testing.T) {
	r := listen(t, Config{Handler: echo, Memory: budget.New(128 << 20)})
	head := (&Command{Code: Send, Body: make([]byte, 15<<20)}).appendHead(nil)
	r.connect().write(head)
	w := r.connect().write(head).write(make([]byte, readBufferBytes))
	st.Eventually(t, "the claim of the one that sends", func() bool { return r.memory.Used() == messageWeight*15<<20 })
	check(t, w.Close())
	st.Eventually(t, "the memory to be given back", func() bool { return r.memory.Used() == 0 })
}

func TestStalledPeersMakeRoomForOthers(t *testing.T) {
	const limit, size = 64 << 20, 8 << 20
	large := make([]byte, size)
	send := Command{Code: Send, Body: large}
	for name, stall := range map[string][]byte{
		"readers": bytes.Repeat(frame(Command{Code: Pull}), 10),
		"senders": frame(send)[:2*readBufferBytes],
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			memory := budget.New(limit)
			r := listen(t, Config{Memory: memory, Handler: func(r *Request) (Reply, error) {
				if r.Code != Pull {
					return Reply{}, nil
				}
				return r.Throttle(func() (Reply, error) {
					err := r.Reserve(size)
					if used := memory.Used(); used > limit {
						t.Errorf("%d bytes are in use", used)
					}
					return Reply{Body: large}, err
				})
			}})
			var stalled []wire
			for range 3 {
				stalled = append(stalled, r.connect().write(stall))
			}
			st.Eventually(t, "the memory for large frames to run out", func() bool { return memory.Used() == limit*3/4 })

			w := r.connect()
			w.send(Command{Code: Send, Body: large[:100<<10]}).expect(0, Success, "")
			w.send(send).expect(0, Success, "")
			for _, other := range stalled {
				check(t, other.Close())
			}
			st.Eventually(t, "the memory to be given back", func() bool { return memory.Used() == 0 })
		})
	}
}

func TestAnAnswerWithoutMemoryIsRefused(t *testing.T) {
	r := listen(t, Config{Memory: budget.New(1 << 20), Handler: func(*Request) (Reply, error) { return Reply{Body: make([]byte, 100<<10)}, nil }})
	w := r.connect()
	r.memory.Add(1 << 20)
	w.send(Command{Code: TopicList}).expect(0, SystemBusy, "1048576 bytes of memory")
	r.memory.Add(-1 << 20)
	w.send(Command{Code: TopicList}).expect(0, Success, "")
}

func TestASlowSenderLosesItsRequestOnlyToAShortage(t *testing.T) {
	t.Parallel()
	memory := budget.New(1 << 20)
	w := listen(t, Config{Memory: memory, Handler: echo}).connect()
	whole := frame(Command{Code: Send, Body: make([]byte, 100<<10)})
	w.write(whole[:50<<10])
	st.Eventually(t, "its claim", func() bool { return memory.Used() > 0 })
	check(t, memory.Take(t.Context(), 1<<20))
	memory.Add(-1 << 20)
	w.write(whole[50<<10:]).expect(0, SystemBusy, "memory")
	w.write(whole).expect(0, Success, "")
}

func TestALargeHeaderCountsWhileItsBodyIsAwaited(t *testing.T) {
	r := listen(t, Config{Handler: echo, Memory: budget.New(2 << 20)})
	whole := frame(Command{Code: Send, Fields: Fields{{"i", strings.Repeat("x", 200<<10)}}, Body: []byte("body")})
	for i := range int64(2) {
		r.connect().write(whole[:len(whole)-1])
		st.Eventually(t, "the header to count", func() bool { return r.memory.Used() > (i+1)*200<<10 && r.memory.Used() < (i+1)*201<<10 })
	}
	w := r.connect().write(whole)
	w.expect(0, SystemBusy, "headers")
	w.works()
}

func TestASendThatIsTooLargeClaimsNothing(t *testing.T) {
	r := listen(t, Config{Handler: echo, Limits: Limits{MessageBytes: 1 << 20}})
	r.memory.Add(budget.DefaultBytes)
	w := r.connect().send(Command{Code: Send, Body: make([]byte, 1<<20+1)})
	w.expect(0, MessageIllegal, "maxMessageSize")
	w.works()
}
