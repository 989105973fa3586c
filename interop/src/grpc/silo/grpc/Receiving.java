package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Map.entry;
import static silo.grpc.Clients.BRIEFLY;
import static silo.grpc.Clients.LONG;
import static silo.grpc.Clients.bodies;
import static silo.grpc.Clients.body;
import static silo.grpc.Clients.consume;
import static silo.grpc.Clients.numbered;
import static silo.grpc.Clients.receive;
import static silo.grpc.Clients.receiveNothing;
import static silo.grpc.Clients.refused;
import static silo.grpc.Clients.sorted;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.message.MessageExt;
import silo.client.Check;

/** Simple consumers. */
final class Receiving {
    static final Map<String, Driver.Scenario> ALL = Map.ofEntries(
        entry("ack", Receiving::ack),
        entry("expiry", Receiving::expiry),
        entry("changeInvisible", Receiving::changeInvisible),
        entry("badReceives", Receiving::badReceives),
        entry("badFilter", Receiving::badFilter),
        entry("simpleDeadLetter", Receiving::simpleDeadLetter),
        entry("orderedReceive", Receiving::orderedReceive),
        entry("longPolling", Receiving::longPolling),
        entry("tags", Receiving::tags),
        entry("sql92", Receiving::sql92),
        entry("membersAndLag", Receiving::membersAndLag));

    private static final int INVALID_RECEIPT = 40013;
    /** An expired message is back by then, also under RocketMQ, which takes up to five seconds more. */
    private static final Duration AFTER_EXPIRY = BRIEFLY.plusSeconds(6);

    private Receiving() {}

    private static void ack(Clients c) throws Exception {
        c.create("NORMAL", 4);
        c.send(c.producer(), numbered("m", 4));
        SimpleConsumer consumer = c.simple();
        List<MessageView> got = receive(consumer, 4, BRIEFLY);
        var watch = new Stopwatch();
        for (MessageView m : got) {
            consumer.ack(m);
        }
        consumer.ackAsync(got.get(0)).get(); // as after a lost response
        receiveNothing(consumer, watch, AFTER_EXPIRY);

        c.classic().createGroup(c.group + "-2", group -> {});
        Check.equal("another group's bodies", sorted(consume(c.simple(c.group + "-2", FilterExpression.SUB_ALL), 4)), numbered("m", 4));
    }

    private static void expiry(Clients c) throws Exception {
        c.create("NORMAL", 4);
        SendReceipt receipt = c.producer().send(c.message("m").setTag("paid").setKeys("k").addProperty("city", "Oslo").build());
        SimpleConsumer consumer = c.simple();
        var watch = new Stopwatch();
        MessageView first = receive(consumer, 1, BRIEFLY).get(0);
        MessageView second = receive(consumer, 1, LONG).get(0);
        watch.wantAtLeast(BRIEFLY, "the second delivery");
        Check.equal("attempt", second.getDeliveryAttempt(), 2);
        Check.equal("id", second.getMessageId(), receipt.getMessageId());
        Check.equal("topic", second.getTopic(), c.topic);
        Check.equal("tag", second.getTag(), Optional.of("paid"));
        Check.equal("keys", List.copyOf(second.getKeys()), List.of("k"));
        Check.equal("city", second.getProperties().get("city"), "Oslo");
        Check.equal("born time", second.getBornTimestamp(), first.getBornTimestamp());
        refused(INVALID_RECEIPT, () -> consumer.ack(first));
        refused(INVALID_RECEIPT, () -> consumer.changeInvisibleDuration(first, LONG));
        consumer.ack(second);
    }

    private static void changeInvisible(Clients c) throws Exception {
        c.create("NORMAL", 1);
        c.send(c.producer(), List.of("longer", "shorter"));
        SimpleConsumer consumer = c.simple();
        MessageView longer = receive(consumer, 1, BRIEFLY).get(0);
        var sinceReceive = new Stopwatch();
        consumer.changeInvisibleDuration(longer, LONG);

        MessageView shorter = receive(consumer, 1, LONG).get(0);
        var sinceChange = new Stopwatch();
        consumer.changeInvisibleDuration(shorter, Duration.ofSeconds(2));
        MessageView again = consume(consumer, 1).get(0);
        sinceChange.wantAtLeast(Duration.ofSeconds(2), "the second delivery");
        Check.equal("body", body(again), "shorter");
        Check.equal("attempt", again.getDeliveryAttempt(), 2);

        receiveNothing(consumer, sinceReceive, AFTER_EXPIRY);
        consumer.ack(longer); // with the handle that the change has returned
    }

    private static void badReceives(Clients c) throws Exception {
        c.create("NORMAL", 1);
        c.send(c.producer(), List.of("m"));
        SimpleConsumer consumer = c.simple();
        refused(40011, () -> consumer.receive(1, BRIEFLY.minusSeconds(1)));
        refused(40011, () -> consumer.receive(1, Duration.ofHours(13)));
        MessageView m = receive(consumer, 1, LONG).get(0);
        refused(40011, () -> consumer.changeInvisibleDuration(m, Duration.ofHours(13)));
    }

    /** The proxy calls this an internal error. */
    private static void badFilter(Clients c) throws Exception {
        c.create("NORMAL", 1);
        refused(40010, () -> c.simple(c.group, sql("amount >")).receive(1, LONG));
    }

    private static void simpleDeadLetter(Clients c) throws Exception {
        c.create("NORMAL", 1, group -> group.setRetryMaxTimes(1));
        c.send(c.producer(), List.of("poison"));
        SimpleConsumer consumer = c.simple();
        for (int attempt = 1; attempt <= 2; attempt++) {
            MessageView m = receive(consumer, 1, LONG).get(0);
            Check.equal("attempt", m.getDeliveryAttempt(), attempt);
            consumer.changeInvisibleDuration(m, Duration.ofSeconds(1));
        }
        receiveNothing(consumer, new Stopwatch(), BRIEFLY);
        MessageExt dead = c.classic().await("%DLQ%" + c.group, 1).get(0);
        Check.equal("the dead letter", new String(dead.getBody(), UTF_8), "poison");
    }

    /** A message group waits for its first message, also while that is delivered again. */
    private static void orderedReceive(Clients c) throws Exception {
        c.create("FIFO", 1, group -> group.setConsumeMessageOrderly(true));
        Producer producer = c.producer();
        for (String body : List.of("first", "second")) {
            producer.send(c.message(body).setMessageGroup("g").build());
        }
        SimpleConsumer consumer = c.simple(), rival = c.simple();
        MessageView first = receive(consumer, 1, LONG).get(0);
        Check.equal("body", body(first), "first");
        receiveNothing(rival);

        consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));
        MessageView again = receive(rival, 1, LONG).get(0);
        Check.equal("body", body(again), "first");
        Check.equal("attempt", again.getDeliveryAttempt(), 2);
        rival.ack(again);
        Check.equal("body", body(receive(consumer, 1, LONG).get(0)), "second");
    }

    /** One receive outwaits the messages that it filters out, and ends as soon as one matches. */
    private static void longPolling(Clients c) throws Exception {
        c.create("NORMAL", 4);
        Producer producer = c.producer();
        SimpleConsumer brief = c.simple();
        var watch = new Stopwatch();
        receiveNothing(brief);
        watch.wantAtLeast(Clients.POLL.minusSeconds(1), "an empty poll");

        SimpleConsumer patient = c.closeLater(Clients.PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(c.config.build()).setConsumerGroup(c.group)
            .setSubscriptionExpressions(Map.of(c.topic, new FilterExpression("wanted"))).setAwaitDuration(Duration.ofSeconds(20)).build());
        var waiting = patient.receiveAsync(32, LONG);
        for (int i = 0; i < 20; i++) {
            producer.send(c.message("other").setTag("other").build());
        }
        producer.send(c.message("wanted").setTag("wanted").build());
        watch = new Stopwatch();
        Check.equal("bodies", bodies(waiting.get()), List.of("wanted"));
        watch.wantAtMost(Clients.POLL, "the wake-up");
    }

    private static void tags(Clients c) throws Exception {
        c.create("NORMAL", 2);
        Producer producer = c.producer();
        producer.send(c.message("untagged").build());
        for (String tag : List.of("red", "green", "blue", "Aa", "BB" /* has the hash of Aa */)) {
            producer.send(c.message(tag).setTag(tag).build());
        }
        SimpleConsumer consumer = c.simple(c.group, new FilterExpression("red || blue||Aa"));
        Check.equal("bodies", sorted(consume(consumer, 3)), List.of("Aa", "blue", "red"));
        receiveNothing(consumer);
    }

    private static void sql92(Clients c) throws Exception {
        c.create("NORMAL", 2);
        Producer producer = c.producer();
        producer.send(c.message("bare").build());
        for (int amount = 0; amount < 100; amount++) {
            producer.send(c.message("m" + amount).setTag(amount % 2 == 0 ? "even" : "odd").addProperty("amount", "" + amount).build());
        }
        SimpleConsumer consumer = c.simple(c.group, sql("TAGS = 'even' AND amount BETWEEN 95 AND 98 OR amount IS NULL"));
        Check.equal("bodies", sorted(consume(consumer, 3)), List.of("bare", "m96", "m98"));
        receiveNothing(consumer);
    }

    /** Admin requests see a gRPC consumer as they see a classic one. */
    private static void membersAndLag(Clients c) throws Exception {
        c.create("NORMAL", 2);
        c.send(c.producer(), numbered("m", 10));
        var admin = c.classic().admin();
        String broker = c.server.broker();
        try (SimpleConsumer consumer = c.simple()) {
            for (MessageView m : receive(consumer, 4, LONG)) {
                consumer.ack(m);
            }
            var members = admin.getConsumerConnectionList(broker, c.group, Check.PATIENCE_MILLIS);
            Check.equal("the number of members", members.getConnectionSet().size(), 1);
            Check.that(members.getSubscriptionTable().containsKey(c.topic), "the group subscribes to the topic");
            Check.eventually("lag", () -> admin.getConsumeStats(broker, c.group, c.topic, Check.PATIENCE_MILLIS).computeTotalDiff(), 6L);
        }
        Check.refused("online", () -> admin.getConsumerConnectionList(broker, c.group, Check.PATIENCE_MILLIS));
    }

    static FilterExpression sql(String expression) {
        return new FilterExpression(expression, FilterExpressionType.SQL92);
    }
}
