package transport

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/silo/silo/internal/server/budget"
	st "github.com/silo/silo/internal/test/storetest"
)

func (r rig) awaitUsed(what string, holds func(used int64) bool) {
	r.t.Helper()
	st.Eventually(r.t, what, func() bool { return holds(r.memory.Used()) })
}

func none(used int64) bool { return used == 0 }

func TestManyLargeRequestsTakeTurns(t *testing.T) {
	const limit, size = 8 << 20, 600 << 10
	r := listen(t, Config{Memory: budget.New(limit)})
	var senders sync.WaitGroup
	for range 4 {
		c := r.dial()
		for range 8 {
			senders.Go(func() {
				answer := c.ask(t.Context(), "Measure", &blob{Value: make([]byte, size)})
				if used := r.memory.Used(); used > limit || answer != strconv.Itoa(size) && !strings.Contains(answer, "busy") {
					t.Errorf("the answer is %q, and %d bytes are in use", answer, used)
				}
			})
		}
	}
	senders.Wait()
	r.awaitUsed("the memory to be given back", none)
}

func TestStalledSendersMakeRoomForOthers(t *testing.T) {
	t.Parallel()
	r := listen(t, Config{})
	stalled := r.connect()
	for range 4 {
		stalled.call("Measure", prefixed(0, 4<<20, []byte("half")), false)
	}
	r.awaitUsed("the memory for large requests to run out", func(used int64) bool { return used == budget.DefaultBytes*3/4 })
	c := r.dial()
	c.takes(100 << 10)
	c.takes(4 << 20)
	stalled.want("refused as busy")
	st.Must(t, stalled.socket.Close())
	r.awaitUsed("the memory to be given back", none)
}

func TestStalledReadersMakeRoomForOthers(t *testing.T) {
	t.Parallel()
	r := listen(t, Config{Memory: budget.New(8 << 20)})
	reader := r.dial()
	for range 3 {
		reader.open(t.Context(), "Fetch", strconv.Itoa(2<<20))
	}
	r.awaitUsed("the responses to hold the memory", func(used int64) bool { return used == 6<<20 && r.memory.Requests.Load() == 0 })
	c := r.dial()
	c.takes(100 << 10)
	c.takes(1 << 20)
	r.awaitConnections(1)
	r.awaitUsed("the memory to be given back", none)
}

func TestACancelledCallGivesItsResponseUp(t *testing.T) {
	r := listen(t, Config{})
	ctx, hangUp := context.WithCancel(t.Context())
	r.dial().open(ctx, "Fetch", strconv.Itoa(1<<20))
	r.awaitUsed("the response to be queued", func(used int64) bool { return used > 1<<20 && r.memory.Requests.Load() == 0 })
	hangUp()
	r.awaitUsed("the memory to be given back", none)
}

func TestSmallResponsesCannotPileUp(t *testing.T) {
	r := listen(t, Config{})
	b, request := r.connect(), prefixed(0, 7, []byte("\x0a\x0515000"))
	for range 20 { // it never widens its window
		b.call("Fetch", request, true)
	}
	st.Eventually(t, "the responses to be queued", func() bool { return r.Counts().Requests == 20 && r.memory.Requests.Load() == 0 })
	r.memory.Add(2 * budget.DefaultBytes)
	defer r.memory.Add(-2 * budget.DefaultBytes)
	b.call("Fetch", request, true)
	st.Eventually(t, "the call to end", func() bool { return r.Counts().Requests == 21 && r.memory.Requests.Load() == 0 })
	st.WantEqual(t, "the connections", r.Counts().Connections, 0)
}

func TestSmallRequestsNeedNoMemory(t *testing.T) {
	r := listen(t, Config{})
	r.memory.Add(budget.DefaultBytes)
	defer r.memory.Add(-budget.DefaultBytes)
	r.dial().takes(8 << 10)
}

func TestOnlySoManyRequestsWaitForMemory(t *testing.T) {
	r := listen(t, Config{})
	r.memory.Add(budget.DefaultBytes * 3 / 4)
	defer r.memory.Add(-budget.DefaultBytes * 3 / 4)
	b := r.connect()
	for range maxWaiters {
		b.call("Measure", prefixed(0, 4<<20, nil), false)
	}
	st.Eventually(t, "the requests to wait", func() bool { return r.largeWaiters.Load() == maxWaiters })
	c := r.dial()
	c.want("Measure", &blob{Value: make([]byte, 1<<20)}, "refused as busy", "memory")
	c.takes(100 << 10)
}

func TestWhatAWaitingCallKeepsIsCounted(t *testing.T) {
	r := listen(t, Config{Memory: budget.New(160 << 10)})
	c, padding := r.dial(), strings.Repeat(" ", 9<<10)
	ctx, hangUp := context.WithCancel(t.Context())
	c.open(ctx, "Fetch", "0 later"+padding)
	c.open(metadata.AppendToOutgoingContext(ctx, "x", "x"+padding+"x"), "Fetch", "0 later")
	r.awaitUsed("both to count", func(used int64) bool { return used > 18<<10 })
	wantWords(t, string(next(t, c.open(ctx, "Fetch", "0 later"+padding))), "refused as busy", "large headers")
	hangUp()
	r.awaitUsed("the memory to be given back", none)
}

func TestAStreamHoldsNothingBetweenItsMessages(t *testing.T) {
	r := listen(t, Config{})
	stream := r.dial().open(t.Context(), "Chat", strings.Repeat("x", 1<<20))
	next(t, stream)
	r.awaitUsed("the memory to be given back", none)
	st.Must(t, stream.CloseSend())
	st.WantError(t, stream.RecvMsg(new(blob)), io.EOF)
}
