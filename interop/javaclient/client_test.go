package javaclient

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo/interop/rocketmq"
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
	cert, key := writeCertificate(t)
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

	shared := slices.Clone(scenarios)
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

func writeCertificate(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "silo"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return certFile, keyFile
}
