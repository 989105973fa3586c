package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/silo/silo/internal/server/remoting/wire"
	st "github.com/silo/silo/internal/test/storetest"
	"github.com/silo/silo/internal/test/wiretest"
)

func spawnController(t *testing.T, dir string, flags ...string) *process {
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), "silo", append([]string{"controller", dir, "--json", "--listen=127.0.0.1:0"}, flags...)...)}
	p.cmd.Stderr = &p.stderr
	output, err := p.cmd.StdoutPipe()
	st.Must(t, err)
	p.lines = bufio.NewScanner(output)
	st.Must(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // the test has mostly waited already
	return p
}

func TestControllerServesAndKeepsItsStateThroughAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var serving struct{ ControllerAddr, HTTPAddr string }
	start := func() *process {
		p := spawnController(t, dir, "--http=127.0.0.1:0").expect("controllerAddr")
		st.Must(t, json.Unmarshal(p.lines.Bytes(), &serving))
		return p
	}
	first := start()
	c := wiretest.Dial(t, serving.ControllerAddr)
	for _, code := range []wire.Code{wire.ApplyBrokerID, wire.ElectMaster} {
		c.Ask(wiretest.Request(code, "", "clusterName", "c", "brokerName", "a", "brokerId", 1, "appliedBrokerId", 1, "registerCheckCode", "one:1;5")).WantSuccess()
	}
	spawnController(t, dir).ends(exitFailed, "another controller is running")
	first.signal(syscall.SIGKILL).ends(-1, "a master is elected")

	second := start()
	for path, want := range map[string]string{"/healthz": "ok", "/metrics": `silo_controller_master_epoch{broker_name="a",cluster="c"} 1`} {
		response, err := http.Get("http://" + serving.HTTPAddr + path)
		st.Must(t, err)
		body, _ := io.ReadAll(response.Body)
		if _ = response.Body.Close(); !strings.Contains(string(body), want) {
			t.Errorf("%s lacks %s:\n%s", path, want, body)
		}
	}
	second.signal(syscall.SIGTERM).ends(exitOK, "stopped cleanly")
	spawnController(t, dir, "--reset-peers").expect(`{"members":1}`).ends(exitOK, "")
}

func TestControllerRefusesWrongFlags(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for flag, want := range map[string]string{"--allow=10.0.0.*": "10.0.0.0/24", "--peers=": "--peers is empty", "--config=x": "no --config"} {
		spawnController(t, dir, flag).ends(exitUsage, want)
	}
	spawnController(t, dir, "--peers=a;b").ends(exitFailed, "commas")
	spawnController(t, dir, "--peers=127.0.0.1:1, 127.0.0.1:1").ends(exitFailed, "twice")
	spawnController(t, dir, "--reset-peers").ends(exitFailed, "no controller's state")
	entries, _ := os.ReadDir(dir)
	st.WantEqual(t, "entries in the directory", len(entries), 0)
}
