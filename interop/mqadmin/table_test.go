package mqadmin

// The features that Silo lacks, as its refusals name them.
const (
	lite       = "lite topics"
	containers = "broker containers"
	coldData   = "flow control for cold data"
)

const noController = "give the address of `silo controller`"

// table has every subcommand of mqadmin 5.5. Its rows run in order, in the scene that setScene makes:
//
//   - broker-a at $A has a replica at $R. $OTHER is a broker of its own.
//   - The topic orders has a0, a1 and a2 in queue 0, and b0 and b1 in queue 1. a1 has the ids $ID and $KEY.
//   - The group shipping has consumed all five, and its consumer $CLIENT is online.
//   - The group audit is offline, and has consumed a0 and b0.
var table = []row{
	// The cluster
	run("clusterList", "DefaultCluster broker-a 0 $A V5_3_3 #(0,0ms) #(0,0ms~) ~ true", "DefaultCluster broker-a 1 $R V5_3_3 ~").soon(),
	run("brokerStatus -b $A", "msgPutTotalTodayNow : 5", "msgGetTotalTodayNow : 5", "commitLogMaxOffset : $END"),
	run("haStatus -b $A", "#MasterCommitLogMaxOffset $END", "#SlaveNum 1", "#InSyncSlaveNum 1", "127.0.0.1:# $END 0 # OK $END").soon(),
	run("haStatus -b $R", "#MasterAddr $HA", "#CommitLogMaxOffset $END", "#LastReadTime $YEAR-~", "#LastWriteTime $YEAR-~"),
	run("getBrokerConfig -b $A", "brokerName = broker-a", "fileReservedTime = 72"),
	run("updateBrokerConfig -b $A -k fileReservedTime -v 48", "update broker config success, $A"),
	refused("updateBrokerConfig -b $A -k storePathRootDir -v elsewhere", "storePathRootDir"),
	run("exportConfigs -c DefaultCluster -f $DIR", `"fileReservedTime":"48",`, `"flushDiskType":"ASYNC_FLUSH",`, `"slaveBrokerSize":1~`).in("configs.json"),
	run("exportMetadata -c DefaultCluster -f $DIR", `"topicName":"orders",`, `"groupName":"audit",`).in("metadata.json").without("TBW102", "broker-a", "REPLY"),
	run("exportMetrics -c DefaultCluster -f $DIR", `"topicSize":1~`, `"groupSize":2~`, `"messageAverageSize":"#"~`, `"JAVA%V5_5_0"`).in("metrics.json"),

	// The name server
	run("updateNamesrvConfig -k orderMessageEnable -v true", "update name server config success!~"),
	run("getNamesrvConfig", "orderMessageEnable = true"),
	run("updateKvConfig -s ORDER_TOPIC_CONFIG -k ledger -v broker-a:2", "create or update kv config to namespace success."),
	run("updateOrderConf -m get -t ledger", "get orderConf success. topic=[ledger], orderConf=[broker-a:2]"),
	run("deleteKvConfig -s ORDER_TOPIC_CONFIG -k ledger", "delete kv config from namespace success."),
	refused("updateOrderConf -m get -t ledger", "has no key ledger"),
	run("wipeWritePerm -b broker-a", "wipe write perm of broker[broker-a] in name server[$N] OK, $TOPICS"),
	run("topicRoute -t orders -l", "DefaultCluster broker-a {0=$A, 1=$R} 2 2 4"),
	run("addWritePerm -b broker-a", "add write perm of broker[broker-a] in name server[$N] OK, $TOPICS"),
	run("topicRoute -t orders -l", "DefaultCluster broker-a {0=$A, 1=$R} 2 2 6"),

	// Looking at topics and groups
	run("topicList", "orders", "%RETRY%shipping"),
	run("topicClusterList -t orders", "DefaultCluster"),
	// The tool drops the rate that the broker sends.
	run("topicStatus -t orders", "broker-a 0 0 3 $YEAR-~", "broker-a 1 0 2 $YEAR-~", "Topic Put TPS: 0.0"),
	run("allocateMQ -t orders -i first,second", `~"first":[{"brokerName":"broker-a","queueId":#,"topic":"orders"}]~`),
	run("queryCq -t orders -q 0 -i 1 -c 1 -g shipping", "max: 3, min: 0", "idx: 1", "~physicOffset=$OFFSET, physicSize=#, tagsCode=3433164,~", `"subString":"*",`).without("idx: 2"),
	run("consumerProgress -g audit", progress(1, 1)...),
	run("brokerConsumeStats -b $A", "orders audit broker-a 0 3 1 2 $YEAR-~", "orders shipping broker-a 1 2 2 0 $YEAR-~", "Diff Total: 3"),
	run("consumerConnection -g shipping", "$CLIENT 127.0.0.1:# JAVA V5_5_0", "orders *"),
	run("consumerStatus -g shipping", "1 $CLIENT V5_5_0 ~", "Same subscription in the same group of consumer", "Rebalance OK"),
	run("getConsumerConfig -g audit", "groupName = audit", "retryMaxTimes = 16"),
	run("producerConnection -g senders -t orders", "0001 ~@sender# 127.0.0.1:# JAVA V5_5_0").soon(),
	run("producer -b $A", "producer group (senders) instance : clientId=~@sender#,remoteIP=/127.0.0.1:#, language=JAVA, version=#, lastUpdateTimestamp=1#"),
	run("startMonitoring", "~consumerGroup=shipping, topic=orders, undoneMsgsTotal=0,~").by("monitor"),

	// Looking at messages
	run("queryMsgById -t orders -i $ID -f UTF-8", "Queue Offset: 1", "Message Body: a1", "~consumerGroup=shipping, trackType=CONSUMED,~"),
	run("queryMsgByUniqueKey -t orders -i $KEY", "Tags: [paid]", "CommitLog Offset: $OFFSET"),
	run("queryMsgByOffset -t orders -b broker-a -i 0 -o 1 -f UTF-8", "OffsetID: $ID", "Message Body: a1"),
	run("queryMsgByKey -t orders -k order-1", "~ 0 0 ~", "$KEY 0 1 ~"),
	run("queryMsgByKey -t orders -k paid -p T", "$KEY 0 1 ~").without(" 0 0 "),
	run("printMsg -t orders -s paid", "MSGID: $KEY ~ BODY: a1").without("BODY: a0"),
	run("printMsgByQueue -t orders -a broker-a -i 0 -f true", "Tag: new Count: 2", "Tag: paid Count: 1"),
	run("consumeMessage -t orders -b broker-a -i 1 -o 1", "Consume ok", "~ BODY: b1").without("BODY: b0"),
	// None of that has counted as consumption.
	run("statsAll -t orders", "orders shipping 0 # # 5 5", "orders audit 3 # 0.00 5 0").soon(),
	run("clusterList -m", "DefaultCluster broker-a 0 0 5 5"),

	// Offsets
	run("cloneGroupOffset -s audit -d copy -t orders", "clone group offset success. srcGroup[audit], destGroup=[copy], topic[orders]"),
	run("consumerProgress -g copy -t orders", progress(1, 1)...),
	run("skipAccumulatedMessage -g audit -t orders", "broker-a 0 3", "broker-a 1 2"),
	run("consumerProgress -g audit", progress(3, 2)...),
	run("resetOffsetByTime -g audit -t orders -s 0", "broker-a 0 0", "broker-a 1 0"),
	run("consumerProgress -g audit", progress(0, 0)...),

	// Changing topics and groups
	run("updateTopic -b $A -t ledger -r 3 -w 3", "create topic to $A success."),
	run("updateTopicPerm -b $A -t ledger -p 4", "update topic perm from 6 to 4 in $A success."),
	run("topicRoute -t ledger -l", "DefaultCluster broker-a ~ 3 3 4"),
	run("updateTopicList -b $A -f $TOPICLIST", "submit batch of topic config to $A success~"),
	run("deleteTopic -c DefaultCluster -t ledger", "delete topic [ledger] from cluster [DefaultCluster] success."),
	run("topicList", "listed").without("ledger"),
	run("updateSubGroup -b $A -g made -r 3", "create subscription group to $A success."),
	run("getConsumerConfig -g made", "groupName = made", "retryMaxTimes = 3"),
	run("updateSubGroupList -b $A -f $GROUPLIST", "submit batch of group config to $A success~"),
	run("setConsumeMode -b $A -t listed -g listed -m POP", "set consume mode to $A success."),
	run("deleteSubGroup -b $A -g made", "delete subscription group [made] from broker [$A] success."),
	run("exportMetadata -b $A -g -f $DIR", `"groupName":"listed",`, `"retryMaxTimes":5,`).in("subscriptionGroup.json").without("made"),

	// Sending
	run("sendMessage -t listed -p traced -b broker-a -i 0 -m true", "broker-a 0 SEND_OK ~").keeping("$TRACED"),
	run("queryMsgTraceById -i $TRACED", "Pub # ~ $YEAR-~ #ms success").soon(),
	run("checkMsgSendRT -t listed -a 2", "broker-a 0 true #", "broker-a 1 true #", "Avg RT: #"),
	run("sendMsgStatus -b broker-a -c 2", "rt=#ms, SendResult=SendResult [sendStatus=SEND_OK,~queueOffset=2~"),
	{command: "clusterRT -c DefaultCluster -a 3 -i 3600", lines: []string{"DefaultCluster broker-a # 3 0"}, fails: true}, // when the driver ends it

	// Cleaning up finds nothing that has expired or is unused.
	run("deleteExpiredCommitLog -b $A", "success"),
	run("cleanExpiredCQ -c DefaultCluster", "success"),
	run("cleanUnusedTopic -b $A", "success"),
	run("topicStatus -t orders", "broker-a 0 0 3 ~", "broker-a 1 0 2 ~"),

	// Accounts
	run("createUser -b $A -u ann -p first-secret -t Normal", "create user to $A success."),
	run("updateUser -b $A -u ann -s disable", "update user to $A success."),
	run("getUser -b $A -u ann", "ann ~ Normal disable"),
	run("createAcl -b $A -s User:ann -r Topic:orders -a Pub -d Allow", "create acl to $A success."),
	run("updateAcl -b $A -s User:ann -r Topic:orders -a Sub -d Deny -i 127.0.0.1", "update acl to $A success."),
	run("getAcl -b $A -s User:ann", "User:ann Custom Topic:orders [Sub] [127.0.0.1] Deny"),
	run("copyUser -f $A -t $OTHER", "copy user of ann from $A to $OTHER success."),
	run("copyAcl -f $A -t $OTHER", "copy acl of User:ann from $A to $OTHER success."),
	run("deleteAcl -b $A -s User:ann", "delete acl to $A success."),
	run("listAcl -b $A").without("User:ann"),
	run("deleteUser -b $A -u ann", "delete user to $A success."),
	run("listUser -b $A").without("ann"),
	run("listUser -b $OTHER", "ann ~ Normal disable"),
	run("listAcl -b $OTHER", "User:ann Custom Topic:orders [Sub] [127.0.0.1] Deny"),

	// The scene has fixed roles and no controller, so these say what they need. Package controller runs them with one.
	refused("getControllerMetaData -a $N", noController),
	refused("getControllerConfig -a $N", noController),
	refused("updateControllerConfig -a $N -k enableElectUncleanMaster -v true", noController),
	refused("getSyncStateSet -a $N -b broker-a", noController),
	refused("electMaster -a $N -b 1 -bn broker-a -c DefaultCluster", noController),
	refused("cleanBrokerMetadata -a $N -bn broker-a -c DefaultCluster", noController),
	refused("getBrokerEpoch -b broker-a", "not in controller mode"),

	// Features that Silo lacks
	refused("resetMasterFlushOffset -b $A -o 0", "syncMasterFlushOffsetWhenStartup"),
	refused("addBroker -c $A -b broker.conf", containers),
	refused("removeBroker -c $A -b DefaultCluster:broker-a:0", containers),
	refused("getColdDataFlowCtrInfo -b $A", coldData),
	refused("updateColdDataFlowCtrGroupConfig -b $A -g audit -v 1", coldData),
	refused("removeColdDataFlowCtrGroupConfig -b $A -g audit", coldData),
	refused("setCommitLogReadAheadMode -b $A -m 1", "read-ahead mode"),
	refused("checkRocksdbCqWriteProgress -c DefaultCluster", "consume queues in RocksDB"),
	refused("rocksDBConfigToJson -c DefaultCluster", "metadata in RocksDB"),
	refused("exportPopRecord -b $A", "POP state in RocksDB"),
	refused("switchTimerEngine -b $A -e R", "timer engine"),
	refused("updateStaticTopic -b broker-a -t static -qn 2", "static topics"),
	refused("getBrokerLiteInfo -b $A", lite),

	// These hide the broker's reason, so the test also makes their request itself.
	hidden("getParentTopicInfo -p orders", "[broker-a] error.", 200075, lite),
	hidden("getLiteTopicInfo -p orders -l one", "[broker-a] error.", 200076, lite),
	hidden("getLiteClientInfo -p orders -g audit -c one", "[broker-a] error.", 200077, lite),
	hidden("getLiteGroupInfo -p orders -g audit", "[broker-a] error.", 200078, lite),
	hidden("triggerLiteDispatch -p orders -g audit", "broker-a error", 200079, lite),
	// This gives up before its request, since no topic is static.
	hidden("remappingStaticTopic -b broker-a -t orders", "~Mapping info should not be null~", 513, "static topics"),

	// These ask no server, and read files. A compaction log has the format of the commit log.
	run("dumpCompactionLog -f $SEGMENT", "MessageExt [~queueOffset=1,~commitLogOffset=$OFFSET,~topic='orders'~"),
	run("exportMetadataInRocksDB -p $STORE/config/metadata -t topics", "RocksDB path is invalid."),
}
