package siloserve

import (
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"testing"
)

// StartDriver starts a program that answers requests with JSON. cmd must have the test's
// context, whose end kills it.
func StartDriver(t *testing.T, cmd *exec.Cmd) (requests io.Writer, replies *json.Decoder) {
	t.Helper()
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return stdin, json.NewDecoder(stdout)
}
