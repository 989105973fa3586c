package silo.client;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What is particular to RocketMQ 5's client. */
final class ReleaseScenarios {
    static final Map<String, ClientDriver.Scenario> ALL = new HashMap<>(Popping.ALL);

    static {
        ALL.put("recall", ReleaseScenarios::recall);
    }

    private ReleaseScenarios() {}

    static MessageExt viewById(Clients c, String id) throws Exception {
        return Clients.instance(c.producer()).getMQAdminImpl().viewMessage(c.topic, id);
    }

    private static void recall(Clients c) throws Exception {
        c.createTopic(1);
        c.send(c.message("first"), 0); // so that the timed sends are quick
        Message unwanted = c.message("recalled"), wanted = c.message("kept");
        unwanted.setDelayTimeSec(8);
        wanted.setDelayTimeMs(8001);
        SendResult recalled = c.send(unwanted, 0), kept = c.send(wanted, 0);
        Check.equal("the recalled message", c.producer().recallMessage(c.topic, recalled.getRecallHandle()), recalled.getMsgId());
        c.awaitQueue(c.queue(0), List.of("first", "kept"));
        Check.refused("CODE: 604", () -> c.producer().recallMessage(c.topic, kept.getRecallHandle()));
    }
}
