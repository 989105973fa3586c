package silo.client;

import java.util.Map;
import org.apache.rocketmq.common.message.MessageExt;

/** What is particular to RocketMQ 4's client. */
final class ReleaseScenarios {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of();

    private ReleaseScenarios() {}

    static MessageExt viewById(Clients c, String id) throws Exception {
        return Clients.instance(c.producer()).getMQAdminImpl().viewMessage(id);
    }
}
