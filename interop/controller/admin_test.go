package controller

import "fmt"

// This file checks what mqadmin's commands for controller mode print.

func (g *group) wantAdminSeesController() {
	g.Helper()
	leader, err := g.controller.leader()
	must(g.T, err)
	lines := []string{"#ControllerLeaderAddress " + leader}
	for _, addr := range g.controller.addrs {
		lines = append(lines, "#Peer: ~"+addr)
	}
	g.wantPrinted("getControllerMetaData -a $A", lines...)

	const key = "enableElectUncleanMaster"
	g.wantPrinted("getControllerConfig -a $A", "============"+leader+"============", key+" = false")
	for _, value := range []string{"true", "false"} {
		g.wantPrinted("updateControllerConfig -a $A -k "+key+" -v "+value, "update controller config success!~")
		g.wantPrinted("getControllerConfig -a $A", key+" = "+value)
	}
}

// wantAdminSeesBrokers is for a master with one replica, which is in sync.
func (g *group) wantAdminSeesBrokers(replica *broker) {
	g.Helper()
	g.awaitDelayed() // after which the log stands still
	g.wantSameLogs()
	master, h := g.master, g.master.history()
	g.wantPrinted("getSyncStateSet -a $A -b $G",
		"#MasterBrokerId "+master.id(), "#MasterAddr "+master.addr, fmt.Sprint("#MasterEpoch ", g.state().MasterEpoch), "#SyncStateSetNums 2",
		"InSyncReplica: ~"+master.addr+"~alive=true~", "InSyncReplica: ~"+replica.addr+"~alive=true~")

	lines := []string{"#brokerAddr " + master.addr, "#brokerId 0", "#brokerAddr " + replica.addr, "#brokerId " + replica.id()}
	for i, e := range h.EpochList {
		end := h.MaxOffset
		if i+1 < len(h.EpochList) {
			end = h.EpochList[i+1].StartOffset
		}
		lines = append(lines, fmt.Sprintf("#Epoch: EpochEntry{epoch=%d, startOffset=%d, endOffset=%d}", e.Epoch, e.StartOffset, end))
	}
	g.wantPrinted("getBrokerEpoch -b $G", lines...)

	g.wantPrinted("haStatus -b "+master.addr,
		fmt.Sprint("#MasterCommitLogMaxOffset ", h.MaxOffset), "#SlaveNum 1", "#InSyncSlaveNum 1", fmt.Sprintf("~127.0.0.1:~ %d 0 ~ OK ~", h.MaxOffset))
	g.wantPrinted("haStatus -b "+replica.addr, fmt.Sprint("#MasterAddr 127.0.0.1:", master.port+1), fmt.Sprint("#CommitLogMaxOffset ", h.MaxOffset))
}

func (g *group) wantAdminRefusesToElect(dead *broker) {
	g.Helper()
	before := g.state()
	g.wantPrinted("getSyncStateSet -a $A -b $G", "#SyncStateSetNums 1", "NotInSyncReplica: ~"+dead.addr+"~alive=false~")
	g.wantPrinted("electMaster -a $A -c DefaultCluster -bn $G -b "+dead.id(), "~CODE: 2012 ~")
	equal(g.T, "the group after a refused election", g.state(), before)
}

// wantAdminForgets kills a replica, which the controller may forget only then.
func (g *group) wantAdminForgets(replica *broker) {
	g.Helper()
	clean := "cleanBrokerMetadata -a $A -c DefaultCluster -bn $G -b " + replica.id()
	g.wantPrinted(clean, "~CODE: 2009 ~")
	replica.kill()
	g.awaitInSync()
	g.wantPrinted(clean, "clear broker "+g.name+" metadata from controller success!")
	equal(g.T, "the brokers outside the in-sync set", len(g.state().NotInSyncReplicas), 0)
	g.send(5)
	g.awaitMaster(g.master)
}
