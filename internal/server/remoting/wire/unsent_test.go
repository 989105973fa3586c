package wire

import (
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestAHandlerLearnsThatItsResponseWasNotSent(t *testing.T) {
	sizes := map[Code]int{Send: 1, AllOffsets: MaxFrameBytes, Pull: 8 << 20}
	unsent := make(chan Code, len(sizes))
	r := listen(t, Config{Handler: func(r *Request) (Reply, error) {
		return Later(func() (Reply, error) {
			return Reply{Body: make([]byte, sizes[r.Code]), Unsent: func() { unsent <- r.Code }}, nil
		})
	}})
	w := r.connect()
	w.works()
	w.send(Command{Code: AllOffsets}).expect(0, SystemError, "more than a frame holds")
	st.WantEqual(t, "the response that was too large", <-unsent, AllOffsets)
	check(t, w.send(Command{Code: Pull}).Close())
	st.WantEqual(t, "the response that nobody read", <-unsent, Pull)
}
