//go:build linux

package scriptclients

import (
	"bytes"
	"context"
	"testing"

	"github.com/silo/silo/interop/siloserve"
)

// settings make check-backs quick, and files small.
var settings = map[string]string{
	"transactionTimeOut": "1000", "transactionCheckInterval": "500", "transactionCheckMax": "1000", "recallMessageEnable": "true",
	"mappedFileSizeCommitLog": "16777216", "maxHashSlotNum": "1000", "maxIndexNum": "4000",
}

// serve starts a broker, which has no configuration file if config is nil.
func serve(t *testing.T, config map[string]string, flags ...string) *siloserve.Server {
	log := new(bytes.Buffer)
	dir := t.TempDir()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of the broker's log:\n%s", tail(log.Bytes()))
		}
	})
	server, err := siloserve.Start(context.Background(), siloserve.Config{
		Dir: dir, Settings: config, Flags: append(flags, "--verbose", "--http", "127.0.0.1:0"), Log: log,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	return server
}
