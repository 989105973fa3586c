package controller

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// convert follows the steps of docs/replication.md with a master of one kind and a replica of the
// other: from fixed roles to a controller, and from that controller to one of the other kind.
func convert(g *group, masterKind kind) {
	master, replica := g.newBroker(), g.newBroker()
	master.overrides = map[string]string{"enableControllerMode": "false", "brokerRole": "ASYNC_MASTER", "allAckInSyncStateSet": "false"}
	replica.overrides = map[string]string{"enableControllerMode": "false", "brokerRole": "SLAVE", "brokerId": "1", "allAckInSyncStateSet": "false"}
	master.start(masterKind)
	g.createTopic(master)
	g.send(1) // an empty RocketMQ replica would get only the last segment
	replica.start(masterKind.other())
	for _, count := range []int{0, segmentMessages} {
		g.send(count)
		await(g.T, func() error {
			if !bytes.Equal(bytes.TrimRight(replica.files("commitlog"), "\x00"), bytes.TrimRight(master.files("commitlog"), "\x00")) {
				return fmt.Errorf("%v lacks the log of %v", replica, master)
			}
			return nil
		})
	}
	replica.stop()
	master.stop()

	// The files keep their roles, which controller mode ignores.
	for _, b := range g.brokers {
		delete(b.overrides, "enableControllerMode")
		delete(b.overrides, "allAckInSyncStateSet")
	}
	g.restartAndSwitch(master, replica)

	master, replica = replica, master
	replica.stop()
	master.stop()
	g.controller = startController(g.T, g.controller.kind.other())
	for _, b := range g.brokers {
		b.overrides = nil // with the role of a replica, Silo would not stand in the first election
		for _, name := range []string{"brokerIdentity", "epochFileCheckpoint", "epochFileCheckpoint.bak"} {
			if err := os.Remove(filepath.Join(b.dir, name)); !errors.Is(err, fs.ErrNotExist) {
				must(g.T, err)
			}
		}
	}
	g.restartAndSwitch(master, replica)
}

// restartAndSwitch starts two stopped brokers as a new group, and ends with the second as its master.
func (g *group) restartAndSwitch(first, second *broker) {
	g.Helper()
	first.start(first.kind)
	g.awaitMaster(first)
	second.start(second.kind)
	g.awaitInSync()
	g.switchWithTraffic(second)
	g.wantSameLogs()
}
