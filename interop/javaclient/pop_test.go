package javaclient

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/silo/silo/internal/jsonfile"
	"github.com/silo/silo/interop/rocketmq"
)

// popScenarios must pass against both brokers. Those that wait for an invisible time come first.
var popScenarios = []string{"popRetry", "popBatchAck", "popPush", "popFilters", "popOrdered", "popPeek", "popCodes", "popAssignment"}

func TestPop(t *testing.T) {
	t.Parallel()
	settings := quickSettings()
	settings["enablePropertyFilter"] = "true"
	plain := serve(t, t.TempDir(), settings)
	guarded := serve(t, t.TempDir(), settings, "--acl", "testdata/plain_acl.yml", "--topic", "aclAllowed:1,aclDenied:1")
	doomed := serve(t, t.TempDir(), settings)
	d := startDriver(t, rocketmq.ServerV5, "JSON") // the other format has no room for POP's codes

	d.start(t, doomed.NamesrvAddr, "popCrash", "popCrash.ready")
	// RocketMQ passes popSwitch too, but takes 40 seconds for it.
	plain.ResendFirstDeadLetter(t, "popResend-group")
	scenarios := slices.Concat([]string{"popSwitch", "popResend"}, popScenarios, []string{"popLateAck"})
	d.start(t, plain.NamesrvAddr, scenarios...)
	d.start(t, guarded.NamesrvAddr, "aclAllowed.pop")
	d.await(t, "popCrash.ready")
	doomed.Kill()
	recovered, err := doomed.Again(t.Context())
	must(t, err)
	t.Cleanup(recovered.Kill)
	d.step(t, recovered.NamesrvAddr, "popCrash.restarted")
	d.await(t, append(scenarios, "aclAllowed.pop", "popCrash")...)
	must(t, plain.Stop())
}

// RocketMQ's broker first passes the scenarios that Silo must pass. Its directory then goes to
// Silo and back, each time with messages that are popped and not acknowledged.
func TestPopWithRocketMQ(t *testing.T) {
	t.Parallel()
	dir, settings := t.TempDir(), quickSettings()
	settings["enablePropertyFilter"], settings["flushConsumerOffsetInterval"] = "true", "200"
	d := startDriver(t, rocketmq.ServerV5, "JSON")
	names, err := rocketmq.StartNameServer(t.Context(), rocketmq.Config{Version: rocketmq.ServerV5})
	must(t, err)
	t.Cleanup(names.Kill)
	startRocketMQ := func() *rocketmq.Broker {
		own := maps.Clone(settings)
		own["namesrvAddr"] = names.Addr
		broker, err := rocketmq.StartBroker(t.Context(), dir, rocketmq.Config{Version: rocketmq.ServerV5, Settings: own})
		must(t, err)
		t.Cleanup(broker.Kill)
		return broker
	}

	broker := startRocketMQ()
	d.start(t, names.Addr, popScenarios...)
	d.await(t, popScenarios...)
	d.step(t, names.Addr, "popHandover.1")
	awaitSavedOffset(t, dir, "popHandover@popHandover-group", 3) // a clean stop would outlast the invisible time
	broker.Kill()

	server := serve(t, dir, settings)
	d.step(t, server.NamesrvAddr, "popHandover.2")
	must(t, server.Stop())

	startRocketMQ()
	d.step(t, names.Addr, "popHandover.3")
}

// awaitSavedOffset waits until RocketMQ has saved a consumer offset of queue 0.
func awaitSavedOffset(t *testing.T, dir, key string, want int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		text, _ := os.ReadFile(filepath.Join(dir, "config", "consumerOffset.json"))
		document, _ := jsonfile.Parse(text) // nil while RocketMQ replaces the file
		if got, _ := document.Object("offsetTable").Object(key).Int("0"); got == want {
			return
		}
	}
	t.Fatalf("RocketMQ has not saved the offset %d of %s", want, key)
}
