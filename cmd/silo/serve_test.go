package main

import (
	"encoding/json"
	"net"
	"syscall"
	"testing"
)

var freePorts = []string{"--listen=127.0.0.1:0", "--namesrv-listen=127.0.0.1:0"}

func TestServeNamesItsPortForGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	start := newStore(t)
	start("serve", append(freePorts, "--grpc-listen="+listener.Addr().String())...).ends(exitFailed, "--grpc-listen HOST:PORT")
	start("serve", append(freePorts, "--grpc-listen=127.0.0.1:0")...).expect(`"grpcAddr":"127.0.0.1:`).signal(syscall.SIGTERM).ends(exitOK, "stopped cleanly")
}

func TestACrowdedBrokerCollectsSooner(t *testing.T) {
	percent := defaultGCPercent
	for _, step := range [][2]int{{5000, 100}, {10_000, 25}, {5000, 25}, {300, 100}} {
		if percent = gcPercentFor(step[0], percent); percent != step[1] {
			t.Errorf("with %d goroutines the percentage is %d, want %d", step[0], percent, step[1])
		}
	}
}

func TestServeSaysWhereItIsAndStopsCleanly(t *testing.T) {
	start := newStore(t)
	serve := start("serve", append(freePorts, "--json=false", "--http=127.0.0.1:0", "--console=127.0.0.1:0")...)
	serve.expect("Made a new store").expect("Name server: 127.0.0.1:").expect("Broker:      127.0.0.1:").expect("/metrics").
		expect("Console:     http://127.0.0.1:").expect("gRPC:        127.0.0.1:")
	serve.signal(syscall.SIGINT).ends(exitOK, "stopped cleanly")

	start("serve", freePorts...).expect(`"exit":"clean"`).signal(syscall.SIGKILL).ends(-1, "")
	start("serve", append(freePorts, "--json=false")...).expect("from a crash").signal(syscall.SIGTERM).ends(exitOK, "stopped cleanly")
	start("verify").expect(`"exit":"clean"`).ends(exitOK, "")
}

func TestServeNamesABusyPortAndALockedDirectory(t *testing.T) {
	start := newStore(t)
	var at struct{ NamesrvAddr, BrokerAddr string }
	if err := json.Unmarshal(start("serve", freePorts...).expect("namesrvAddr").lines.Bytes(), &at); err != nil {
		t.Fatal(err)
	}
	socket, err := net.Dial("tcp", at.NamesrvAddr)
	if err != nil {
		t.Fatal(err)
	}
	_ = socket.Close()

	start("serve", append(freePorts, "--listen="+at.BrokerAddr)...).ends(exitFailed, "choose another port with --listen")
	start("serve", freePorts...).ends(exitFailed, "lock")
}
