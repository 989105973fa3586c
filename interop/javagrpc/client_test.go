package javagrpc

import (
	"flag"
	"slices"
	"testing"

	"github.com/silo/silo/interop/siloserve"
)

var (
	againstProxy = flag.Bool("proxy", false, "test RocketMQ's proxy in Silo's place, with the scenarios that hold for both")
	only         = flag.String("scenarios", "", "start only the scenarios that match this `regexp`")
)

// common are the scenarios that hold for the proxy too. They share one server, and each has a topic of its own.
var common = []string{
	"plainText", "async", "largeBodies", "badMessages", "fifo", "fifoQueues", "delayed", "recall", "priority",
	"commitAndRollback", "checkBack", "typedTopics",
	"ack", "expiry", "changeInvisible", "badReceives", "simpleDeadLetter", "orderedReceive", "longPolling", "tags", "sql92", "membersAndLag",
	"push", "pushFiltered", "retries", "exponentialRetries", "deadLetter", "fifoPush", "closed",
	"fromClassic", "toClassic", "compressedFromClassic", "traceContext",
}

func TestJavaGRPCClient(t *testing.T) {
	d := startDriver(t)
	var shared server
	if *againstProxy {
		shared = serveProxy(t)
	} else {
		shared = printed(serve(t, quickSettings()))
	}

	// It takes a minute, so it goes first.
	pending := d.start(t, shared, "renewal")
	if !d.run(t, shared, "normal") {
		t.FailNow()
	}
	if !*againstProxy {
		// Before the crowd, and once the client's classes are loaded: the default timeouts are short.
		testDefaults(t, d)
		pending = append(pending, startSiloScenarios(t, d, shared)...)
	}
	pending = append(pending, d.start(t, shared, common...)...)
	// RocketMQ keeps a killed consumer's messages hidden, and delivers acknowledged messages again after its own SIGKILL.
	if !*againstProxy {
		testKilledConsumer(t, d, shared)
		testKilledServer(t, d)
	}
	d.await(t, pending)
}

// testDefaults gives neither side any set-up.
func testDefaults(t *testing.T, d *driver) {
	s := serve(t, nil, "--grpc-listen", "127.0.0.1:0")
	bare := printed(s)
	d.await(t, slices.Concat(
		d.start(t, bare, "defaults/printedAddress"),
		d.start(t, bare.at(s.BrokerAddr), "defaults/brokerPort"),
		d.start(t, bare.at(s.GRPCAddr), "defaults/grpcListen"),
		d.start(t, bare.at(mapPort(t, bare.Endpoint)), "defaults/mappedPort")))
}

// startSiloScenarios starts those in which Silo differs from the proxy by design, or is set up in its own way.
func startSiloScenarios(t *testing.T, d *driver, shared server) []string {
	cert, key, err := siloserve.WriteCertificate(t.TempDir())
	must(t, err)
	guarded := serve(t, quickSettings(), "--acl", "testdata/plain_acl.yml", "--topic", "aclAllowed:1,aclDenied:1")
	encrypted := serve(t, quickSettings(), "--tls-cert", cert, "--tls-key", key, "--tls-required")
	resending := serve(t, quickSettings())
	resending.ResendFirstDeadLetter(t, "resend-group")
	return slices.Concat(
		d.start(t, printed(resending), "resend"),
		d.start(t, shared, "untypedTopic", "inspected", "liteTopics", "badFilter", "compressedToClassic"),
		d.start(t, printed(guarded), "aclAllowed", "aclDenied"),
		d.start(t, printed(encrypted), "tlsRequired"))
}

func testKilledConsumer(t *testing.T, d *driver, shared server) {
	doomed := startDriver(t)
	if doomed.run(t, shared, "killedConsumer.before") {
		must(t, doomed.kill())
		d.run(t, shared, "killedConsumer.after")
	}
}

func testKilledServer(t *testing.T, d *driver) {
	s := serve(t, quickSettings())
	if !d.run(t, printed(s), "killedServer.before") {
		return
	}
	s.Kill()
	s, err := s.Again(t.Context())
	must(t, err)
	t.Cleanup(s.Kill)
	d.run(t, printed(s), "killedServer.after")
}
