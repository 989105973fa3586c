package main

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	st "github.com/silo/silo/internal/test/storetest"
)

func TestAdminConfig(t *testing.T) {
	var at struct{ NamesrvAddr string }
	st.Must(t, json.Unmarshal(newStore(t)("serve", freePorts...).expect("namesrvAddr").lines.Bytes(), &at))
	for _, step := range []struct {
		args   string
		status int
		want   string
	}{
		{"set fileReservedTime=5", exitFailed, "add --yes"},
		{"set traceOn", exitUsage, "KEY=VALUE"},
		{"set traceOn=false listenPort=1", exitFailed, "listenPort can't change"},
		{"set traceOn=false", exitOK, "changed traceOn from true to false"},
		{"set traceOn=false", exitOK, "these values already"},
		{"set fileReservedTime=5 --yes --json", exitOK, `"changed":[{"key":"fileReservedTime","from":"72","to":"5"}]`},
		{"show fileReservedTime", exitOK, "request  5  (set by 127.0.0.1:"},
		{"show --json", exitOK, `"key":"flushDiskType","value":"SYNC_FLUSH","changeable":false,"source":"file"`},
		{"show colour", exitFailed, `no setting "colour"`},
		{"reset traceOn", exitOK, "changed traceOn from false to true"},
	} {
		command := exec.CommandContext(t.Context(), "silo", strings.Fields("admin config "+step.args+" --namesrv "+at.NamesrvAddr)...)
		if output, err := command.CombinedOutput(); command.ProcessState.ExitCode() != step.status || !strings.Contains(string(output), step.want) {
			t.Errorf("%s: got %v and %q, want status %d and %q", step.args, err, output, step.status, step.want)
		}
	}
}
