package silo.grpc;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import silo.client.Check;

/** The classic client of one server, which its scenarios share. It sets them up, and shows what is stored. */
@SuppressWarnings("deprecation") // no other consumer reads a queue without joining a group
final class Classic {
    private static final Map<String, Classic> BY_NAME_SERVER = new ConcurrentHashMap<>();

    private final Server server;
    private final DefaultMQPullConsumer reader;
    private final MQClientInstance instance;

    static Classic of(Server server) {
        return BY_NAME_SERVER.computeIfAbsent(server.nameServer(), address -> new Classic(server));
    }

    private Classic(Server server) {
        this.server = server;
        try {
            reader = configure(new DefaultMQPullConsumer("readers"));
            reader.start();
            instance = producer("admin").getDefaultMQProducerImpl().getmQClientFactory();
        } catch (Exception e) {
            throw new IllegalStateException("start the classic client", e);
        }
    }

    private <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(server.nameServer());
        client.setClientIP("127.0.0.1");
        client.setInstanceName(server.nameServer());
        client.setMqClientApiTimeout(Check.PATIENCE_MILLIS);
        return client;
    }

    DefaultMQProducer producer(String group) throws Exception {
        var producer = configure(new DefaultMQProducer(group));
        producer.setSendMsgTimeout(Check.PATIENCE_MILLIS);
        producer.start();
        return producer;
    }

    MQClientAPIImpl admin() {
        return instance.getMQClientAPIImpl();
    }

    /** The type is one of RocketMQ's, such as FIFO. */
    void createTopic(String name, String type, int queues) throws Exception {
        var topic = new TopicConfig(name, queues, queues);
        topic.setAttributes(Map.of("+message.type", type));
        admin().createTopic(server.broker(), "TBW102", topic, Check.PATIENCE_MILLIS);
        awaitRoute(name);
    }

    void createGroup(String name, Consumer<SubscriptionGroupConfig> settings) throws Exception {
        var group = new SubscriptionGroupConfig();
        group.setGroupName(name);
        settings.accept(group);
        admin().createSubscriptionGroup(server.broker(), group, Check.PATIENCE_MILLIS);
    }

    void awaitRoute(String topic) throws Exception {
        Check.eventually("a route to " + topic, () -> {
            instance.updateTopicRouteInfoFromNameServer(topic);
            return instance.getAnExistTopicRouteData(topic) != null;
        }, true);
    }

    /** Returns all that a queue holds now. */
    List<MessageExt> read(String topic, int queueId) throws Exception {
        var queue = new MessageQueue(topic, "broker-a", queueId);
        List<MessageExt> all = new ArrayList<>();
        for (long next = 0; ; ) {
            PullResult r = reader.pull(queue, "*", next, 32);
            if (r.getPullStatus() != PullStatus.FOUND) {
                return all;
            }
            all.addAll(r.getMsgFoundList());
            next = r.getNextBeginOffset();
        }
    }

    /** Waits until the first queue of the topic holds so many messages. */
    List<MessageExt> await(String topic, int count) throws Exception {
        awaitRoute(topic);
        Check.eventually("the number of messages in " + topic, () -> read(topic, 0).size(), count);
        return read(topic, 0);
    }
}
