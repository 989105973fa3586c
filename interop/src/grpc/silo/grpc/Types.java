package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.grpc.Clients.PROVIDER;
import static silo.grpc.Clients.consume;
import static silo.grpc.Clients.sorted;

import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.MessageType;
import apache.rocketmq.v2.SystemProperties;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.shaded.com.google.protobuf.util.Timestamps;
import silo.client.Check;

/** Which messages a topic takes. */
final class Types {
    static final Map<String, Driver.Scenario> ALL = Map.of(
        "typedTopics", Types::typedTopics,
        "untypedTopic", Types::untypedTopic,
        "liteTopics", Types::liteTopics);

    private static final Map<MessageType, Consumer<SystemProperties.Builder>> MARKS = Map.of(
        MessageType.NORMAL, p -> {},
        MessageType.FIFO, p -> p.setMessageGroup("g"),
        MessageType.DELAY, p -> p.setDeliveryTimestamp(Timestamps.fromMillis(System.currentTimeMillis() + 60_000)),
        MessageType.PRIORITY, p -> p.setPriority(1),
        MessageType.TRANSACTION, p -> {});

    private Types() {}

    private static void typedTopics(Clients c) throws Exception {
        // The server holds each type of topic against each type of message.
        for (MessageType topicType : MARKS.keySet()) {
            String topic = c.topic + "-" + topicType;
            c.classic().createTopic(topic, topicType.name(), 1);
            Stub stub = c.closeLater(new Stub(c.server.endpoint(), topic));
            MARKS.forEach((type, mark) -> Check.equal("a " + type + " message to a " + topicType + " topic",
                stub.send(new byte[1], p -> mark.accept(p.setMessageType(type))),
                type == topicType ? Code.OK : Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE));
        }

        // The client learns the type from the route, and the classic client is not held to it.
        c.create("FIFO", 1);
        Producer producer = c.producer();
        Check.refused("not match with topic accept message types", () -> producer.send(c.message("normal").build()));
        c.classic().producer(c.topic).send(new Message(c.topic, "classic".getBytes(UTF_8)));
        Check.equal("bodies", sorted(consume(c.simple(), 1)), List.of("classic"));
    }

    private static void untypedTopic(Clients c) throws Exception {
        Producer producer = c.producer(m -> TransactionResolution.UNKNOWN);
        producer.send(c.message("normal").build());
        producer.send(c.message("fifo").setMessageGroup("g").build());
        producer.send(c.message("delay").setDeliveryTimestamp(System.currentTimeMillis() + 500).build());
        producer.send(c.message("priority").setPriority(1).build());
        Transaction transaction = producer.beginTransaction();
        producer.send(c.message("transaction").build(), transaction);
        transaction.commit();
        Check.equal("bodies", sorted(consume(c.simple(), 5)), List.of("delay", "fifo", "normal", "priority", "transaction"));
    }

    private static void liteTopics(Clients c) throws Exception {
        Producer producer = c.producer();
        Check.refused("lite topic", () -> producer.send(c.message("x").setLiteTopic("session-1").build()));
        var config = c.config.setMaxStartupAttempts(1).build();
        Check.refused("lite topic", () -> c.closeLater(PROVIDER.newLitePushConsumerBuilder().setClientConfiguration(config)
            .setConsumerGroup(c.group).bindTopic(c.topic).setMessageListener(new Inbox()).build()).subscribeLite("session-1"));
        Check.refused("lite topic", () -> c.closeLater(PROVIDER.newLiteSimpleConsumerBuilder().setClientConfiguration(config)
            .setConsumerGroup(c.group).bindTopic(c.topic).setAwaitDuration(Clients.POLL).build()).subscribeLite("session-1"));
    }
}
