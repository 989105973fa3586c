package remoting

import (
	"github.com/silo/silo/internal/fault"
	"github.com/silo/silo/internal/server/remoting/wire"
)

// lacking has the features of RocketMQ that Silo lacks, by the ranges of their request codes.
var lacking = []struct {
	first, last wire.Code
	feature     string
}{
	{50, 54, "ACL 1.0's requests, which RocketMQ has removed too; edit plain_acl.yml"},
	{301, 302, "filter servers and class filters; use an SQL92 filter"},
	{354, 354, "consume queues in RocksDB, and so has none to check"},
	{355, 355, "metadata in RocksDB; its topics, groups and offsets are JSON files in config/ already"},
	{513, 513, "static topics; use an ordinary topic"},
	{902, 903, "broker containers; run one silo serve for each broker"},
	{905, 905, actingMaster},
	{908, 908, "a master copying its log back from a replica (syncMasterFlushOffsetWhenStartup); promote the replica instead"},
	{1001, 1018, "a controller's requests on this port; give the address of `silo controller`"},
	{2001, 2003, "flow control for cold data"},
	{2004, 2004, "setting the commit log's read-ahead mode, which belongs to the flow control for cold data"},
	{5001, 5001, "switching the timer engine; it has only one, and none in RocksDB"},
	{wire.Pop & 0xffff, wire.PollingInfo & 0xffff, narrowHeader},
	{wire.BatchAck & 0xffff, wire.BatchAck & 0xffff, narrowHeader},
	{200_056, 200_056, "POP state in RocksDB, and so has none to convert"},
	{200_070, 200_079, "lite topics; use ordinary topics, with tags or message groups"},
}

const (
	actingMaster = "a replica acting as the master (enableSlaveActingMaster); promote the replica instead"
	narrowHeader = "POP with the header format ROCKETMQ, whose 16 bits can't hold its codes; set rocketmq.serialize.type=JSON"
)

// refuseAtBroker returns the error for a request that the broker has no handler for.
func refuseAtBroker(code wire.Code) error {
	if nameLookups[code] != nil || nameChanges[code] != nil {
		return unsupported("name server requests on the broker's port; give clients the name server's address", code)
	}
	return refuseFeature(code)
}

// refuseAtNameServer is refuseAtBroker for the name server.
func refuseAtNameServer(code wire.Code) error {
	if handlers[code] != nil {
		return unsupported("the broker's requests on the name server's port; give the broker's address, which clusterList shows", code)
	}
	return refuseFeature(code)
}

func refuseFeature(code wire.Code) error {
	for _, row := range lacking {
		if code >= row.first && code <= row.last {
			return unsupported(row.feature, code)
		}
	}
	return fault.New(fault.ErrUnsupported, "Silo does not know request code %d, and no tool or client of RocketMQ 5.5 sends it to a server", code)
}

func unsupported(feature string, code wire.Code) error {
	return fault.New(fault.ErrUnsupported, "Silo does not support %s (request code %d)", feature, code)
}
