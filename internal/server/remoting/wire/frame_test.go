package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// jsonHeader is what encoding/json makes of a header.
type jsonHeader struct {
	Code     Code              `json:"code"`
	Language string            `json:"language"`
	Version  int32             `json:"version"`
	Opaque   int32             `json:"opaque"`
	Flag     int32             `json:"flag"`
	Remark   string            `json:"remark"`
	Fields   map[string]string `json:"extFields"`
}

func asJSON(c *Command) jsonHeader {
	h := jsonHeader{c.Code, c.Language, c.Version, c.Opaque, c.Flag, c.Remark, map[string]string{}}
	for _, field := range c.Fields {
		h.Fields[field.Name] = field.Value
	}
	return h
}

func frame(c Command) []byte { return append(c.appendHead(nil), c.Body...) }

func readFrame(in io.Reader) (*Command, error) {
	start := make([]byte, prefixBytes)
	if _, err := io.ReadFull(in, start); err != nil {
		return nil, err
	}
	shape, err := parsePrefix(start)
	if err != nil {
		return nil, err
	}
	rest := make([]byte, shape.header+shape.body)
	if _, err := io.ReadFull(in, rest); err != nil {
		return nil, err
	}
	c := &Command{Body: rest[shape.header:]}
	return c, c.parseHeader(rest[:shape.header], shape.binary)
}

func TestJSONHeadersAsClientsWriteThem(t *testing.T) {
	for header, want := range map[string]Fields{
		`{"code":10,"extFields":{"a":"b"},"serializeTypeCurrentRPC":"JSON"}`: {{"a", "b"}},
		" {\n\t\"code\" : 10 , \"extFields\" : { } }\r\n":                    nil,
		`{"code":10,"extFields":null,"remark":null}`:                         nil,
		`{"code":"10","extFields":{"n":-7,"b":true,"none":null}}`:            {{"n", "-7"}, {"b", "true"}, {"none", ""}},
		`{"code":10,"extFields":{"i":"K\u0001\u00029\u000a\u000B"}}`:         {{"i", "K\x01\x029\n\v"}},
		`{"new":[{"a":[1,"]"]},{}],"code":10}`:                               nil,
		"{\"code\":10,\"extFields\":{\"i\":\"K\x01v\x02\"}}":                 {{"i", "K\x01v\x02"}},
	} {
		var c Command
		if err := c.parseHeader([]byte(header), false); err != nil || c.Code != Send || !reflect.DeepEqual(c.Fields, want) {
			t.Errorf("%s: got %+v, %v", header, c, err)
		}
	}
}

func TestBadJSONHeaders(t *testing.T) {
	for _, header := range []string{
		``, `{}`, `[]`, `{"code":1`, `{"code":1}x`, `{"code":1,}`, `{"code":1.5}`, `{"code":2147483648}`,
		`{"code":1,"remark":"\x"}`, `{"code":1,"remark":"\u12"}`, `{"code":1,"remark":"\u000"}`, `{"code":1,"remark":"\u000`,
		`{"code":1,"extFields":{"a":{}}}`,
		`{"code":1,"x":` + strings.Repeat("[", maxHeaderDepth+1) + strings.Repeat("]", maxHeaderDepth+1) + `}`,
		`{"code":1,"extFields":{` + strings.Repeat(`"a":"",`, maxFields) + `"a":""}}`,
	} {
		if err := new(Command).parseHeader([]byte(header), false); !errors.Is(err, errMalformed) {
			t.Errorf("%s: got %v", header, err)
		}
	}
}

func TestBinaryHeaderLayout(t *testing.T) {
	c := Command{Code: SendShort, Language: "GO", Version: 0x0102, Opaque: 3, Flag: 2, Remark: "r", Fields: Fields{{"k", "vv"}}, Body: []byte("body"), Binary: true}
	const want = "\x00\x00\x00\x27\x01\x00\x00\x1f" + "\x01\x36\x09\x01\x02\x00\x00\x00\x03\x00\x00\x00\x02" +
		"\x00\x00\x00\x01r" + "\x00\x00\x00\x09\x00\x01k\x00\x00\x00\x02vv" + "body"
	if got := string(frame(c)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A valid string decodes as it does with encoding/json, and any other input does no harm.
func FuzzJSONHeader(f *testing.F) {
	for _, seed := range []string{`"plain"`, `"\"\\\/\b\f\n\r\t"`, `"\u0001\u00e9订单"`, `"\ud83d\ude00"`, `"\ud83d"`, `"\ude00\ud83d\u0041"`, `"\u+123"`, `{"code":1,"x":[{}]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c := new(Command); c.parseHeader([]byte(text), false) == nil {
			requireRoundTrip(t, c)
		}
		var want string
		if !utf8.ValidString(text) || json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		var c Command
		err := c.parseHeader([]byte(`{"x":[`+text+`],"code":1,"remark":`+text+`,"extFields":{"k":`+text+`}}`), false)
		if err != nil || c.Remark != want || c.Fields.Get("k") != want {
			t.Fatalf("got %+v and %v, want %q", c, err, want)
		}
	})
}

func FuzzJSONAgreesWithTheStandardLibrary(f *testing.F) {
	f.Add(int32(310), int32(-1), "<\u2028\"\\>", "i", "TAGS\x01订单\x02\x7f")
	f.Fuzz(func(t *testing.T, code, number int32, remark, name, value string) {
		if !utf8.ValidString(remark) || !utf8.ValidString(name) || !utf8.ValidString(value) {
			return
		}
		c := &Command{Code: Code(code), Language: "JAVA", Version: number, Opaque: ^number, Flag: number / 2, Remark: remark, Fields: Fields{{name, value}}}
		var theirs jsonHeader
		if err := json.Unmarshal(c.appendJSON(nil), &theirs); err != nil || !reflect.DeepEqual(theirs, asJSON(c)) {
			t.Fatalf("%+v was read as %+v, %v", c, theirs, err)
		}
		text, err := json.MarshalIndent(theirs, "", "\t")
		check(t, err)
		if ours := new(Command); ours.parseHeader(text, false) != nil || !reflect.DeepEqual(ours, c) {
			t.Fatalf("%s was read as %+v", text, ours)
		}
	})
}

func FuzzBinaryHeader(f *testing.F) {
	whole := (&Command{Code: Pull, Remark: "r", Fields: Fields{{"topic", "orders"}, {"", ""}}}).appendBinary(nil)
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Fuzz(func(t *testing.T, header []byte) {
		if c := new(Command); c.parseHeader(header, true) == nil {
			requireRoundTrip(t, c)
		}
	})
}

func requireRoundTrip(t *testing.T, c *Command) {
	again := new(Command)
	if err := again.parseHeader(c.appendHead(nil)[prefixBytes:], c.Binary); err != nil || !reflect.DeepEqual(again, c) {
		t.Fatalf("%+v came back as %+v, %v", c, again, err)
	}
}

// recorded is a connection that replays fixed input, and discards all responses.
type recorded struct {
	net.Conn
	said io.Reader
}

func (r recorded) Read(p []byte) (int, error)     { return r.said.Read(p) }
func (recorded) Write(p []byte) (int, error)      { return len(p), nil }
func (recorded) Close() error                     { return nil }
func (recorded) RemoteAddr() net.Addr             { return nil }
func (recorded) SetReadDeadline(time.Time) error  { return nil }
func (recorded) SetWriteDeadline(time.Time) error { return nil }

// Whatever a client sends, the connection ends with the input and releases its memory.
//
// The fuzzer shrinks each input that finds new code, in time that grows with the
// square of its size, and counts no executions meanwhile. So large frames come from
// padding, and a short run is best given -fuzzminimizetime 100x.
func FuzzFrames(f *testing.F) {
	small, large := frame(Command{Code: Send, Body: []byte("b")}), frame(Command{Code: Send, Binary: true, Body: make([]byte, 2*readBufferBytes)})
	for _, seed := range [][]byte{small, large[:len(large)-2*readBufferBytes], append(small, small[:9]...), frame(Command{Flag: flagResponse}), {0x7f, 0, 0, 0, 0, 0, 0, 0}} {
		for _, padding := range []uint16{0, readBufferBytes + 99, 2 * readBufferBytes} {
			f.Add(seed, padding)
		}
	}
	f.Fuzz(func(t *testing.T, start []byte, padding uint16) {
		stream := append(start[:len(start):len(start)], make([]byte, padding)...)
		s := NewServer(Config{Handler: func(r *Request) (Reply, error) {
			if !bytes.Contains(stream, r.Body) {
				t.Errorf("the body %q was not sent", r.Body)
			}
			return echo(r)
		}})
		defer s.Close()
		socket := recorded{said: bytes.NewReader(stream)}
		p := s.newPeer(socket, socket, socket)
		_ = p.serve() // it ends with the stream, or at a malformed frame
		p.later.Wait()
		p.out.close()
		if held := s.memory.Used(); held != 0 {
			t.Errorf("%d bytes are still counted", held)
		}
	})
}
