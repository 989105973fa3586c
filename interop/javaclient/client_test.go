package javaclient

import (
	"slices"
	"testing"

	"github.com/silo/silo/interop/rocketmq"
	"github.com/silo/silo/interop/siloserve"
)

// scenarios share one server, and each has a topic of its own.
var scenarios = []string{
	"autoCreate", "sync", "async", "oneWay", "batch", "delayed", "compressed", "lookup", "offsetByTime",
	"clustering", "broadcasting", "orderly", "tags", "resume", "retries", "orderlyRetries",
	"pull", "longPolling", "litePull", "liteSeek",
	"commitAndRollback", "checkBack", "repeatedCommit", "retriedTransaction",
	"timers", "badTimers",
	"sqlPush", "sqlPull", "sqlSparse", "sqlInvalid", "requestReply", "lateReply",
}

func TestJavaClient(t *testing.T) {
	t.Parallel()
	for _, v := range rocketmq.ServerVersions() {
		// Each flush mode has its own way to answer a send.
		for _, c := range []struct{ header, flush string }{{"JSON", "SYNC_FLUSH"}, {"ROCKETMQ", "ASYNC_FLUSH"}} {
			t.Run(string(v)+"/"+c.header, func(t *testing.T) { testClient(t, v, c.header, c.flush) })
		}
	}
}

func testClient(t *testing.T, v rocketmq.Version, header, flush string) {
	settings := quickSettings()
	settings["flushDiskType"], settings["recallMessageEnable"] = flush, "true"
	cert, key, err := siloserve.WriteCertificate(t.TempDir())
	must(t, err)
	plain := serve(t, t.TempDir(), settings)
	guarded := serve(t, t.TempDir(), settings, "--acl", "testdata/plain_acl.yml", "--topic", "aclAllowed:1,aclDenied:1")
	encrypted := serve(t, t.TempDir(), settings, "--tls-cert", cert, "--tls-key", key, "--tls-required")
	doomed := serve(t, t.TempDir(), settings)
	d := startDriver(t, v, header)

	d.step(t, doomed.NamesrvAddr, "crash.before")
	doomed.Kill()
	recovered, err := doomed.Again(t.Context())
	must(t, err)
	t.Cleanup(recovered.Kill)

	plain.ResendFirstDeadLetter(t, "resend-group")
	shared := append(slices.Clone(scenarios), "resend")
	if v == rocketmq.ServerV5 {
		shared = append(shared, "recall")
	}
	d.start(t, recovered.NamesrvAddr, "crash.after")
	d.start(t, encrypted.NamesrvAddr, "tls")
	d.start(t, guarded.NamesrvAddr, "aclAllowed", "aclDenied")
	d.start(t, plain.NamesrvAddr, shared...)
	d.await(t, append(shared, "crash.after", "tls", "aclAllowed", "aclDenied")...)
	must(t, plain.Stop())
}
