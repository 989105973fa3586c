package javagrpc

import (
	"io"
	"net"
	"testing"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// server is the twin of Server.java.
type server struct {
	Endpoint   string `json:"endpoint"`
	NameServer string `json:"nameServer"`
	Broker     string `json:"broker"`
}

func (s server) at(endpoint string) server {
	s.Endpoint = endpoint
	return s
}

// quickSettings shorten the broker's waits and shrink its files.
func quickSettings() map[string]string {
	return map[string]string{
		"recallMessageEnable":      "true",
		"transactionTimeOut":       "500",
		"transactionCheckInterval": "500",
		"transactionCheckMax":      "1000",
		"mappedFileSizeCommitLog":  "16777216",
		"maxHashSlotNum":           "1000",
		"maxIndexNum":              "4000",
	}
}

func serve(t *testing.T, settings map[string]string, flags ...string) *siloserve.Server {
	t.Helper()
	s, err := siloserve.Start(t.Context(), siloserve.Config{Dir: t.TempDir(), Settings: settings, Flags: flags, Log: siloserve.LogOnFailure(t, "silo serve")})
	must(t, err)
	t.Cleanup(s.Kill)
	return s
}

// printed returns Silo at the address that it tells clients to use.
func printed(s *siloserve.Server) server {
	return server{Endpoint: s.NamesrvAddr, NameServer: s.NamesrvAddr, Broker: s.BrokerAddr}
}

func serveProxy(t *testing.T) server {
	t.Helper()
	names, err := rocketmq.StartNameServer(t.Context(), rocketmq.Config{Version: rocketmq.ServerV5})
	must(t, err)
	t.Cleanup(names.Kill)
	settings := quickSettings()
	settings["namesrvAddr"] = names.Addr
	// If check-backs overlap, RocketMQ commits a message twice.
	settings["transactionCheckInterval"] = "5000"
	p, err := rocketmq.StartProxy(t.Context(), t.TempDir(), rocketmq.Config{Version: rocketmq.ServerV5, Settings: settings})
	must(t, err)
	t.Cleanup(p.Kill)
	return server{Endpoint: p.GRPCAddr, NameServer: names.Addr, Broker: p.Addr}
}

// mapPort returns another address that leads to target, as a container's published port does.
func mapPort(t *testing.T, target string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			behind, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go forward(client, behind)
			go forward(behind, client)
		}
	}()
	return listener.Addr().String()
}
