package remoting

import (
	"strings"
	"testing"
	"unsafe"
)

func TestLargeHeadersCountWhileTheirRequestsWait(t *testing.T) {
	release := make(chan struct{})
	r := listen(t, Config{Handler: parker(release), Limits: Limits{Bytes: 1 << 20}})
	w, large := r.connect(), Fields{{"subscription", strings.Repeat("x", 100<<10)}}
	for opaque := range int32(3) {
		w.send(Command{Code: Pull, Opaque: opaque, Fields: large})
	}
	w.send(Command{Code: Send, Opaque: 3}).expect(2, SystemBusy, "headers")
	w.expect(3, Success, "")
	r.connect().send(Command{Code: Send, Fields: large}).expect(0, Success, "")
	close(release)
	eventually(t, "the bytes to be given back", func() bool { return r.bytes.Load() == 0 })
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
