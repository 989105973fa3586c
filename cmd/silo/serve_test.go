package main

import (
	"encoding/json"
	"net"
	"syscall"
	"testing"
)

var freePorts = []string{"--listen=127.0.0.1:0", "--namesrv-listen=127.0.0.1:0"}

func TestServeSaysWhereItIsAndStopsCleanly(t *testing.T) {
	start := newStore(t)
	serve := start("serve", append(freePorts, "--json=false", "--http=127.0.0.1:0")...)
	serve.expect("Made a new store").expect("Name server: 127.0.0.1:").expect("Broker:      127.0.0.1:").expect("/metrics").expect("gRPC:        127.0.0.1:")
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
