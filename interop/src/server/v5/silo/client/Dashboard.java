package silo.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.client.Check.equal;
import static silo.client.Check.eventually;
import static silo.client.Check.refused;
import static silo.client.Check.that;

import com.google.gson.Gson;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Function;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.trace.TraceView;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.topic.TopicValidator;
import org.apache.rocketmq.remoting.CommandCustomHeader;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.admin.ConsumeStats;
import org.apache.rocketmq.remoting.protocol.body.AclInfo;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.remoting.protocol.body.ConsumerConnection;
import org.apache.rocketmq.remoting.protocol.body.SubscriptionGroupWrapper;
import org.apache.rocketmq.remoting.protocol.body.UserInfo;
import org.apache.rocketmq.remoting.protocol.header.GetConsumerConnectionListRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.GetTopicConfigRequestHeader;
import org.apache.rocketmq.remoting.protocol.statictopic.TopicConfigAndQueueMapping;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.command.CommandUtil;
import org.apache.rocketmq.tools.command.stats.StatsAllSubCommand;

/**
 * Makes each call of rocketmq-dashboard's pages and background tasks, and checks what the dashboard reads of its
 * result. The calls tell one story, so they run in order. The arguments are a name server, a user and a password. It
 * prints a JSON array that says how each call has ended.
 */
@SuppressWarnings("deprecation") // the dashboard browses with the pull consumer
public final class Dashboard {
    private static final String CLUSTER = "DefaultCluster", BROKER = "broker-a";
    private static final String TOPIC = "orders", GROUP = "orders-group", IDLE_GROUP = "idle", PAYMENTS = "payments";
    private static final String DEAD = MixAll.getDLQTopic(GROUP), RETRIES = MixAll.getRetryTopic(GROUP);
    private static final List<String> BODIES = List.of("first", "poison", "third");

    private final List<Map<String, String>> rows = new ArrayList<>();
    private final long began = System.currentTimeMillis() - 1000;
    private final Clients clients;
    private final RPCHook signer;
    private final DefaultMQAdminExt admin;
    private final DefaultMQPullConsumer browser;

    private String addr;
    private Member member;
    private SendResult first;
    private MessageExt deadLetter;
    private volatile boolean cured;

    private Dashboard(String nameServer, String user, String password) throws Exception {
        clients = new Clients(TOPIC, nameServer);
        clients.signAs(user, password);
        signer = new AclClientRPCHook(new SessionCredentials(user, password));
        admin = clients.configure(new DefaultMQAdminExt(signer, Check.PATIENCE_MILLIS));
        admin.start();
        browser = clients.configure(new DefaultMQPullConsumer(MixAll.TOOLS_CONSUMER_GROUP, signer));
        browser.start();
    }

    public static void main(String[] args) throws Exception {
        PrintStream results = System.out;
        System.setOut(System.err);
        var d = new Dashboard(args[0], args[1], args[2]);
        d.create();
        d.sendAndConsume();
        d.topicPage();
        d.consumerPage();
        d.messagePages();
        d.collectors();
        d.clusterPage();
        d.resets();
        d.aclPage();
        d.delete();
        results.println(new Gson().toJson(d.rows));
        Runtime.getRuntime().halt(0);
    }

    private void call(String name, Check.Action action) {
        var failure = new StringWriter();
        try {
            action.run();
        } catch (Throwable e) {
            e.printStackTrace(new PrintWriter(failure));
        }
        rows.add(Map.of("call", name, "failure", failure.toString()));
    }

    private void create() {
        call("Cluster/examineBrokerClusterInfo", () -> {
            var cluster = admin.examineBrokerClusterInfo();
            equal("the clusters", cluster.getClusterAddrTable(), Map.of(CLUSTER, Set.of(BROKER)));
            addr = cluster.getBrokerAddrTable().get(BROKER).selectBrokerAddr();
            equal("the addresses", cluster.getBrokerAddrTable().get(BROKER).getBrokerAddrs(), Map.of(0L, addr));
        });
        call("Topic/createAndUpdateTopicConfig", () -> {
            saveTopic(TOPIC, 1, "NORMAL");
            saveTopic(TOPIC, 2, "NORMAL"); // an edit names the type again
            saveTopic(PAYMENTS, 1, "TRANSACTION");
            eventually("the queues", () -> admin.examineTopicRouteInfo(TOPIC).getQueueDatas().get(0).getWriteQueueNums(), 2);
        });
        call("Consumer/createAndUpdateSubscriptionGroupConfig", () -> {
            for (String name : List.of(GROUP, IDLE_GROUP)) {
                var group = new SubscriptionGroupConfig();
                group.setGroupName(name);
                group.setRetryMaxTimes(5);
                group.setConsumeMessageOrderly(name.equals(IDLE_GROUP));
                admin.createAndUpdateSubscriptionGroupConfig(addr, group);
            }
        });
    }

    private void saveTopic(String name, int queues, String type) throws Exception {
        var topic = new TopicConfig(name, queues, queues, 6);
        topic.setAttributes(Map.of("+message.type", type));
        admin.createAndUpdateTopicConfig(addr, topic);
        clients.awaitRoute(name);
    }

    private void sendAndConsume() {
        call("Topic/send with a trace", () -> {
            var producer = clients.configure(new DefaultMQProducer(MixAll.SELF_TEST_PRODUCER_GROUP, signer, true, TopicValidator.RMQ_SYS_TRACE_TOPIC));
            producer.start();
            for (String body : BODIES) {
                var sent = producer.send(new Message(TOPIC, "tag", "key-" + body, body.getBytes(UTF_8)), clients.queue(0));
                equal("the status", sent.getSendStatus(), SendStatus.SEND_OK);
                first = first == null ? sent : first;
            }
        });
        call("Topic/send in a transaction", () -> {
            clients.transactional(new TransactionListener() {
                @Override
                public LocalTransactionState executeLocalTransaction(Message m, Object unused) {
                    return LocalTransactionState.COMMIT_MESSAGE;
                }

                @Override
                public LocalTransactionState checkLocalTransaction(MessageExt m) {
                    return LocalTransactionState.COMMIT_MESSAGE;
                }
            }).sendMessageInTransaction(new Message(PAYMENTS, "paid".getBytes(UTF_8)), null);
            eventually("the messages", () -> Clients.bodies(browse(PAYMENTS)), List.of("paid"));
        });
        call("Producer/examineProducerConnectionInfo", () -> {
            var connections = admin.examineProducerConnectionInfo(TOPIC + "-transactions", PAYMENTS).getConnectionSet();
            equal("the connections", connections.size(), 1);
            that(connections.iterator().next().getClientAddr().contains("127.0.0.1:"), "the producer has an address");
        });
        call("DLQ/examineTopicRouteInfo before the first dead letter", () -> refused("CODE: 17", () -> admin.examineTopicRouteInfo(DEAD)));
        call("an application consumes, and gives up on one message", () -> {
            member = clients.member(GROUP, "*");
            member.retryLevel = -1;
            member.start(m -> cured || !Clients.body(m).equals("poison")).await(BODIES);
            clients.awaitRoute(RETRIES);
            clients.awaitRoute(DEAD);
            eventually("the group's offset", () -> {
                member.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
                return clients.committed(clients.queue(0));
            }, 3L);
        });
    }

    private void topicPage() {
        call("Topic/fetchAllTopicList", () -> that(admin.fetchAllTopicList().getTopicList().containsAll(List.of(TOPIC, PAYMENTS, DEAD, RETRIES)), "all are listed"));
        call("Topic/getSystemTopicList", () -> {
            var system = instance().getMQClientAPIImpl().getSystemTopicList(Check.PATIENCE_MILLIS).getTopicList();
            that(system.containsAll(List.of(CLUSTER, BROKER, "TBW102", "SCHEDULE_TOPIC_XXXX")) && !system.contains(TOPIC), "these are the system's: " + system);
        });
        call("Topic/getAllTopicConfig", () -> {
            var table = admin.getAllTopicConfig(addr, Check.PATIENCE_MILLIS).getTopicConfigTable();
            table.forEach((name, topic) -> equal("the name", topic.getTopicName(), name));
            equal("the type", table.get(PAYMENTS).getAttributes().get("message.type"), "TRANSACTION");
        });
        call("Topic/examineTopicConfig", () -> {
            var header = new GetTopicConfigRequestHeader();
            for (var type : Map.of(TOPIC, "NORMAL", DEAD, "").entrySet()) {
                header.setTopic(type.getKey());
                var topic = ask(RequestCode.GET_TOPIC_CONFIG, header, TopicConfigAndQueueMapping.class);
                equal("the type", topic.getAttributes().getOrDefault("message.type", ""), type.getValue());
                equal("the permission", topic.getPerm(), 6);
            }
        });
        call("Topic/examineTopicRouteInfo", () -> equal("the master", admin.examineTopicRouteInfo(TOPIC).getBrokerDatas().get(0).getBrokerAddrs().get(0L), addr));
        call("Topic/examineTopicStats", () -> {
            var queues = admin.examineTopicStats(TOPIC).getOffsetTable();
            equal("the ends", byQueue(queues, q -> q.getMaxOffset()), Map.of(0, 3L, 1, 0L));
            that(queues.get(clients.queue(0)).getLastUpdateTimestamp() >= began, "the queue has its last time");
        });
        call("Topic/queryTopicConsumeByWho", () -> equal("the groups", admin.queryTopicConsumeByWho(TOPIC).getGroupList(), Set.of(GROUP)));
        call("Topic/examineConsumeStats", () -> wantCaughtUp(admin.examineConsumeStats(GROUP, TOPIC)));
    }

    private void consumerPage() {
        call("Consumer/getAllSubscriptionGroup", () -> {
            var table = admin.getAllSubscriptionGroup(addr, Check.PATIENCE_MILLIS).getSubscriptionGroupTable();
            that(table.get(IDLE_GROUP).isConsumeMessageOrderly() && !table.get(GROUP).isConsumeMessageOrderly(), "only one group is FIFO");
        });
        call("Consumer/examineSubscriptionGroupConfig", () -> equal("the retries", groups().get(GROUP).getRetryMaxTimes(), 5));
        call("Consumer/examineConsumeStats", () -> wantCaughtUp(admin.examineConsumeStats(GROUP)));
        call("Consumer/examineConsumeStats at a broker", () -> wantCaughtUp(admin.examineConsumeStats(addr, GROUP, null, Check.PATIENCE_MILLIS)));
        call("Consumer/examineConsumerConnectionInfo", () -> wantMember(admin.examineConsumerConnectionInfo(GROUP)));
        call("Consumer/examineConsumerConnectionInfo at a broker", () -> wantMember(admin.examineConsumerConnectionInfo(GROUP, addr)));
        call("Consumer/examineConsumerConnectionInfo of an offline group", () -> refused("CODE: 206", () -> admin.examineConsumerConnectionInfo(IDLE_GROUP, addr)));
        call("Proxy/examineConsumerConnectionInfo", () -> {
            var header = new GetConsumerConnectionListRequestHeader();
            header.setConsumerGroup(GROUP);
            wantMember(ask(RequestCode.GET_CONSUMER_CONNECTION_LIST, header, ConsumerConnection.class));
        });
        call("Consumer/getConsumerRunningInfo", () -> {
            var info = admin.getConsumerRunningInfo(GROUP, clientId(), true);
            that(info.getMqTable().keySet().containsAll(List.of(clients.queue(0), clients.queue(1))), "the member has both queues");
            that(!info.getJstack().isEmpty(), "it has sent its stacks");
        });
    }

    private void wantCaughtUp(ConsumeStats stats) {
        equal("the lag", stats.computeTotalDiff(), 0L);
        equal("the offsets", byQueue(stats.getOffsetTable(), q -> List.of(q.getBrokerOffset(), q.getConsumerOffset())), Map.of(0, List.of(3L, 3L), 1, List.of(0L, 0L)));
        that(stats.getOffsetTable().get(clients.queue(0)).getLastTimestamp() >= began, "the queue has the time of the last consumed message");
    }

    private void wantMember(ConsumerConnection group) {
        equal("the members", group.getConnectionSet().stream().map(c -> c.getClientId()).toList(), List.of(clientId()));
        equal("the kind", group.getMessageModel() + " " + group.getConsumeType(), "CLUSTERING CONSUME_PASSIVELY");
        equal("the version", group.computeMinVersion(), Integer.getInteger(RemotingCommand.REMOTING_VERSION_KEY, MQVersion.CURRENT_VERSION));
        equal("the filter", group.getSubscriptionTable().get(TOPIC).getSubString(), "*");
    }

    private void messagePages() {
        call("Message/queryMessageByPage", () -> equal("the messages", Clients.bodies(browse(TOPIC)), BODIES));
        call("Message/queryMessage by key", () ->
            eventually("the messages", () -> Clients.bodies(admin.queryMessage(TOPIC, "key-third", 64, 0, System.currentTimeMillis()).getMessageList()), List.of("third")));
        call("Message/queryMessage by an unknown key", () -> refused("CODE: 208", () -> admin.queryMessage(TOPIC, "none", 64, 0, System.currentTimeMillis())));
        call("Message/viewMessage", () -> equal("the body", Clients.body(view(TOPIC, first.getMsgId())), "first"));
        call("Message/messageTrackDetail", () -> {
            var tracks = admin.messageTrackDetail(view(TOPIC, first.getMsgId()));
            equal("the tracks", tracks.stream().map(t -> t.getConsumerGroup() + " " + t.getTrackType()).toList(), List.of(GROUP + " CONSUMED"));
        });
        call("Message/consumeMessageDirectly", () -> resend(TOPIC, first.getMsgId(), "first"));
        call("MessageTrace/queryMessage", () -> {
            eventually("the traces", () -> browse(TopicValidator.RMQ_SYS_TRACE_TOPIC).isEmpty(), false);
            var found = admin.queryMessage(TopicValidator.RMQ_SYS_TRACE_TOPIC, first.getMsgId(), 64, 0, System.currentTimeMillis()).getMessageList();
            var trace = TraceView.decodeFromTraceTransData(first.getMsgId(), found.get(0)).get(0);
            equal("the trace", List.of(trace.getMsgType(), trace.getTopic(), trace.getStatus()), List.of("Pub", TOPIC, "success"));
        });
        call("DLQ/queryDlqMessageByPage", () -> {
            deadLetter = browse(DEAD).get(0);
            equal("the dead letter", List.of(Clients.body(deadLetter), deadLetter.getProperty("RETRY_TOPIC")), List.of("poison", TOPIC));
        });
        call("DLQ/exportDlqMessage", () -> equal("the attempts", view(DEAD, deadLetter.getMsgId()).getReconsumeTimes(), 1));
        call("DLQ/batchResendDlqMessage", () -> {
            cured = true;
            resend(deadLetter.getProperty("RETRY_TOPIC"), deadLetter.getProperty("ORIGIN_MESSAGE_ID"), "poison");
        });
    }

    /** Reads a topic as the dashboard does, which takes the offset for the end time as an exclusive bound. */
    private List<MessageExt> browse(String topic) throws Exception {
        List<MessageExt> all = new ArrayList<>();
        for (MessageQueue queue : browser.fetchSubscribeMessageQueues(topic)) {
            long from = browser.searchOffset(queue, began), to = browser.searchOffset(queue, System.currentTimeMillis() + 1000);
            var pulled = browser.pull(queue, "*", from, 32);
            if (pulled.getPullStatus() == PullStatus.FOUND) {
                pulled.getMsgFoundList().stream().filter(m -> m.getQueueOffset() < to).forEach(all::add);
            }
        }
        return all;
    }

    private MessageExt view(String topic, String id) throws Exception {
        equal("the topic's clusters", admin.getTopicClusterList(topic), Set.of(CLUSTER));
        return instance().getMQAdminImpl().queryMessageByUniqKey(CLUSTER, topic, id, 0, Long.MAX_VALUE);
    }

    private void resend(String topic, String id, String body) throws Exception {
        member.seen.clear();
        equal("the result", admin.consumeMessageDirectly(GROUP, clientId(), topic, id).getConsumeResult(), CMResult.CR_SUCCESS);
        equal("what was consumed", Clients.bodies(member.seen), List.of(body));
    }

    /** These come after the browsing, which must not have counted. */
    private void collectors() {
        call("Dashboard/collectTopic TOPIC_PUT_NUMS", () -> wantThreeCounted("TOPIC_PUT_NUMS", TOPIC));
        call("Dashboard/collectTopic GROUP_GET_NUMS", () -> wantThreeCounted("GROUP_GET_NUMS", TOPIC + "@" + GROUP));
        call("Dashboard/collectTopic of an idle group", () -> refused("not exist", () -> admin.viewBrokerStatsData(addr, "GROUP_GET_NUMS", TOPIC + "@" + IDLE_GROUP)));
        call("Dashboard/collectBroker", () -> {
            var rates = List.of(status().get("getTotalTps").split(" "));
            that(rates.size() == 3 && rates.stream().map(BigDecimal::new).anyMatch(rate -> rate.signum() > 0), "there are three rates of reads: " + rates);
        });
        call("Consumer/the TPS column", () -> that(admin.examineConsumeStats(GROUP).getConsumeTps() > 0, "the group has a rate"));
    }

    private void wantThreeCounted(String name, String key) throws Exception {
        eventually("the day's sum", () -> StatsAllSubCommand.compute24HourSum(admin.viewBrokerStatsData(addr, name, key)), 3L);
        that(new BigDecimal(admin.viewBrokerStatsData(addr, name, key).getStatsMinute().getTps()).signum() > 0, "the minute has a rate");
    }

    private void clusterPage() {
        call("Cluster/fetchBrokerRuntimeStats", () -> {
            var status = status();
            that(status.get("brokerVersionDesc").startsWith("V5_"), "it has a version");
            for (String rate : List.of("putTps", "getTransferredTps")) {
                that(Double.parseDouble(status.get(rate).split(" ")[0]) >= 0, rate + " begins with a number");
            }
            for (String total : List.of("msgPutTotal", "msgGetTotal")) {
                long now = Long.parseLong(status.get(total + "TodayNow")), today = Long.parseLong(status.get(total + "TodayMorning"));
                that(now >= 3 && now >= today && today >= Long.parseLong(status.get(total + "YesterdayMorning")), total + " has grown");
            }
        });
        call("Cluster/getBrokerConfig", () -> equal("the name", admin.getBrokerConfig(addr).getProperty("brokerName"), BROKER));
    }

    private void resets() {
        call("Topic/resetOffsetByTimestamp", () -> {
            member.seen.clear();
            equal("the offsets", byQueue(admin.resetOffsetByTimestamp(TOPIC, GROUP, began, true), offset -> offset), Map.of(0, 0L, 1, 0L));
            member.await(BODIES);
        });
        call("Topic/resetOffsetByTimestampOld", () -> {
            clients.stopAtEnd(member, clients.queue(0));
            var moves = admin.resetOffsetByTimestampOld(GROUP, TOPIC, began, true);
            equal("the moves", moves.stream().filter(m -> m.getQueueId() == 0).map(m -> m.getConsumerOffset() + " to " + m.getRollbackOffset()).toList(), List.of("3 to 0"));
            eventually("the lag", () -> admin.examineConsumeStats(GROUP, TOPIC).computeTotalDiff(), 3L);
        });
        call("Topic/skipAccumulate", () -> {
            equal("the offsets", byQueue(admin.resetOffsetByTimestamp(TOPIC, GROUP, -1, true), offset -> offset), Map.of(0, 3L, 1, 0L));
            wantCaughtUp(admin.examineConsumeStats(GROUP, TOPIC));
        });
    }

    private void aclPage() {
        String name = "reader", subject = "User:" + name, resource = "Topic:" + TOPIC;
        call("ACL/createUser", () -> admin.createUser(addr, UserInfo.of(name, "second-secret", "Normal", "enable")));
        // The dashboard compares this password with the one that was typed.
        call("Login/getUser", () -> {
            var user = admin.getUser(addr, name);
            equal("the user", List.of(user.getUsername(), user.getPassword(), user.getUserType()), List.of(name, "second-secret", "Normal"));
        });
        call("ACL/updateUser", () -> admin.updateUser(addr, UserInfo.of(name, "third-secret", "Normal", "disable")));
        call("ACL/listUser", () -> equal("the user", admin.listUser(addr, "").stream().filter(u -> u.getUsername().equals(name)).map(UserInfo::getUserStatus).toList(), List.of("disable")));
        call("ACL/createAcl", () -> admin.createAcl(addr, policy(subject, resource, "Sub")));
        call("ACL/listAcl", () -> equal("the entries", entries(admin.listAcl(addr, "", "")), List.of(subject + " " + resource + " [Sub] Allow")));
        call("ACL/updateAcl", () -> admin.updateAcl(addr, policy(subject, resource, "Pub")));
        call("ACL/listAcl with a search", () -> {
            var want = List.of(subject + " " + resource + " [Pub] Allow");
            equal("by subject", entries(admin.listAcl(addr, name, "")), want);
            equal("by resource", entries(admin.listAcl(addr, "", TOPIC)), want);
        });
        call("ACL/deleteAcl", () -> {
            admin.deleteAcl(addr, subject, resource);
            equal("the entries", entries(admin.listAcl(addr, "", "")), List.of());
        });
        call("ACL/deleteUser", () -> {
            admin.deleteUser(addr, name);
            equal("the users", admin.listUser(addr, "").size(), 1);
        });
    }

    private static AclInfo policy(String subject, String resource, String action) {
        var acl = AclInfo.of(subject, List.of(resource), List.of(action), List.of(), "Allow");
        acl.getPolicies().get(0).setPolicyType("Custom");
        return acl;
    }

    private static List<String> entries(List<AclInfo> acls) {
        return acls == null ? List.of() : acls.stream().flatMap(acl -> acl.getPolicies().stream().flatMap(p -> p.getEntries().stream())
            .map(e -> acl.getSubject() + " " + e.getResource() + " " + e.getActions() + " " + e.getDecision())).toList();
    }

    private void delete() {
        call("Consumer/deleteSubGroup", () -> {
            for (String group : List.of(GROUP, IDLE_GROUP)) { // the second has neither of the topics
                admin.deleteSubscriptionGroup(addr, group, true);
                deleteTopic(MixAll.getRetryTopic(group));
                deleteTopic(MixAll.getDLQTopic(group));
                equal("the group", groups().get(group), null);
            }
            equal("the topic's groups", admin.queryTopicConsumeByWho(TOPIC).getGroupList(), Set.of());
        });
        call("Topic/deleteTopic", () -> deleteTopic(TOPIC));
    }

    private void deleteTopic(String name) throws Exception {
        admin.deleteTopicInBroker(CommandUtil.fetchMasterAddrByClusterName(admin, CLUSTER), name);
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), name);
        that(!admin.fetchAllTopicList().getTopicList().contains(name), name + " is gone");
    }

    private String clientId() {
        return member.consumer.buildMQClientId();
    }

    private MQClientInstance instance() {
        return admin.getDefaultMQAdminExtImpl().getMqClientInstance();
    }

    private Map<String, String> status() throws Exception {
        return admin.fetchBrokerRuntimeStats(addr).getTable();
    }

    private Map<String, SubscriptionGroupConfig> groups() throws Exception {
        return ask(RequestCode.GET_ALL_SUBSCRIPTIONGROUP_CONFIG, null, SubscriptionGroupWrapper.class).getSubscriptionGroupTable();
    }

    /** Makes one of the requests that the dashboard builds by itself. */
    private <T> T ask(int code, CommandCustomHeader header, Class<T> body) throws Exception {
        var response = instance().getMQClientAPIImpl().getRemotingClient().invokeSync(addr, RemotingCommand.createRequestCommand(code, header), Check.PATIENCE_MILLIS);
        equal("the code, with the remark " + response.getRemark(), response.getCode(), 0);
        return RemotingSerializable.decode(response.getBody(), body);
    }

    /** Returns a figure for each queue of TOPIC, by its id. */
    private static <V, F> Map<Integer, F> byQueue(Map<MessageQueue, V> table, Function<V, F> figure) {
        Map<Integer, F> figures = new TreeMap<>();
        table.forEach((queue, value) -> {
            if (queue.getTopic().equals(TOPIC)) {
                figures.put(queue.getQueueId(), figure.apply(value));
            }
        });
        return figures;
    }
}
