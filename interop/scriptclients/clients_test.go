//go:build linux

package scriptclients

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

const quickStart = "testdata/python/quickstart.py"

func TestPython(t *testing.T) {
	t.Parallel()
	testClient(t, installPython(t), map[string]func(*scene){
		"quickstart": func(s *scene) {
			s.server = serve(s.T, nil)
			script := strings.Replace(readFile(s.T, quickStart), "127.0.0.1:9876", s.server.NamesrvAddr, 1)
			out, err := s.client.run(s.T, "quickstart.py", script)
			if err != nil || out != "b'hello'\n" {
				s.Fatalf("the script printed %q (error: %v)", out, err)
			}
			s.awaitNoLag("billing")
		},
		"guard": func(s *scene) {
			s.wantGuarded("udp.py", "import socket; socket.socket(type=socket.SOCK_DGRAM).connect((%q, %s))")
			s.wantGuarded("channel.py", "import grpc; grpc.aio.insecure_channel('ipv4:' + %q + ':%s')")
		},
	})
}

func TestNodeJS(t *testing.T) {
	t.Parallel()
	testClient(t, installNode(t), map[string]func(*scene){
		"guard": func(s *scene) {
			s.wantGuarded("producer.js", "new (require('rocketmq-client-nodejs').Producer)({endpoints: %q + ':%s', topic: 't'}).startup()")
		},
	})
}

// wantGuarded runs a script that dials a host and a port. They are those of the test's own
// listener, so that nothing leaves the machine even if the guard is broken.
func (s *scene) wantGuarded(name, format string) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	st.Must(s, err)
	defer func() { _ = listener.Close() }()
	host, port, err := net.SplitHostPort(listener.Addr().String())
	st.Must(s, err)
	out, err := s.client.run(s.T, name, fmt.Sprintf(format, host, port))
	if err == nil || !regexp.MustCompile("refused to reach .*"+host).MatchString(out) {
		s.Errorf("%s was not stopped (error: %v):\n%s", name, err, out)
	}
}

func TestReadmeShowsTheQuickStart(t *testing.T) {
	want := readFile(t, quickStart)
	for _, block := range regexp.MustCompile("(?s)```python\n(.*?)```").FindAllStringSubmatch(readFile(t, "../../README.md"), -1) {
		st.WantEqual(t, "the README's Python block, against "+quickStart, block[1], want)
	}
}
