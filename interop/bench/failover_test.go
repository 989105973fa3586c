package main

import "testing"

func TestFailoverTargets(t *testing.T) {
	r := newResults()
	r.add(failoverKillRow, rounds(siloPeer, 250, 300, 350))
	r.add(failoverKillRow, rounds(rocketMQPeer, 150, 900, 1900))
	r.add(steadyElectionsRow, rounds(siloPeer, 0))
	wantInTables(t, r, "failover/kill 1x rocketmq's best 0.50x missed", "failover/steady/elections none 0 met", "events 0.0 0.0 0%")
	r.add(steadyElectionsRow, rounds(siloPeer, 2))
	wantInTables(t, r, "failover/steady/elections none 2 missed")
}
