package silo.client;

import java.util.Map;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** What is particular to RocketMQ 5's client. */
final class ReleaseScenarios {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of("pop", ReleaseScenarios::pop);

    private ReleaseScenarios() {}

    static MessageExt viewById(Clients c, String id) throws Exception {
        return Clients.instance(c.producer()).getMQAdminImpl().viewMessage(c.topic, id);
    }

    /** A POP consumer starts by asking for its queues, and only logs a refusal. This asks as it does. */
    private static void pop(Clients c) throws Exception {
        c.createTopic(1);
        var client = Clients.instance(c.producer());
        Check.refused("does not support POP", () -> client.queryAssignment(c.topic, c.group, "AVG", MessageModel.CLUSTERING, Check.PATIENCE_MILLIS));
    }
}
