package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Map.entry;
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
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.client.java.misc.Utilities;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.shaded.com.google.common.hash.Hashing;
import silo.client.Check;

/** Each way to send. */
final class Sending {
    static final Map<String, Driver.Scenario> ALL = Map.ofEntries(
        entry("normal", Sending::normal),
        entry("async", Sending::async),
        entry("largeBodies", Sending::largeBodies),
        entry("badMessages", Sending::badMessages),
        entry("fifo", Sending::fifo),
        entry("fifoQueues", Sending::fifoQueues),
        entry("delayed", Sending::delayed),
        entry("recall", Sending::recall),
        entry("priority", Sending::priority),
        entry("commitAndRollback", Sending::commitAndRollback),
        entry("checkBack", Sending::checkBack));

    private Sending() {}

    private static void normal(Clients c) throws Exception {
        c.create("NORMAL", 1);
        Producer producer = c.producer();
        long before = System.currentTimeMillis();
        producer.send(c.message("bare").build());
        SendReceipt receipt = producer.send(c.message("full").setTag("paid").setKeys("k1", "k2").addProperty("city", "杭州 = 1").build());
        Check.equal("the receipt's offset", ((SendReceiptImpl) receipt).getOffset(), 1L);
        Check.equal("the recall handle", receipt.getRecallHandle(), "");

        List<MessageView> got = consume(c.simple(), 2);
        Check.equal("bodies", bodies(got), List.of("bare", "full"));
        MessageView bare = got.get(0);
        Check.equal("tag", bare.getTag(), Optional.empty());
        Check.equal("keys", List.copyOf(bare.getKeys()), List.of());
        Check.equal("properties", bare.getProperties(), Map.of());

        var full = (MessageViewImpl) got.get(1);
        Check.equal("id", full.getMessageId(), receipt.getMessageId());
        Check.equal("topic", full.getTopic(), c.topic);
        Check.equal("tag", full.getTag(), Optional.of("paid"));
        Check.equal("keys", Set.copyOf(full.getKeys()), Set.of("k1", "k2"));
        Check.equal("properties", full.getProperties(), Map.of("city", "杭州 = 1"));
        Check.equal("message group", full.getMessageGroup(), Optional.empty());
        Check.equal("delivery time", full.getDeliveryTimestamp(), Optional.empty());
        Check.equal("priority", full.getPriority(), Optional.empty());
        Check.equal("attempt", full.getDeliveryAttempt(), 1);
        Check.equal("offset", full.getOffset(), 1L);
        Check.equal("born host", full.getBornHost(), Utilities.hostName());
        Check.that(before <= full.getBornTimestamp() && full.getBornTimestamp() <= System.currentTimeMillis(), "the born time is the send's");
        Check.that(!full.isCorrupted(), "the digest matches");
    }

    private static void async(Clients c) throws Exception {
        c.create("NORMAL", 4);
        Producer producer = c.producer();
        List<String> want = numbered("m", 64);
        Map<String, CompletableFuture<SendReceipt>> receipts = new HashMap<>();
        want.forEach(body -> receipts.put(body, producer.sendAsync(c.message(body).build())));
        List<MessageView> got = consume(c.simple(), want.size());
        Check.equal("bodies", sorted(got), want);
        for (MessageView m : got) {
            Check.equal("id", m.getMessageId(), receipts.get(body(m)).get().getMessageId());
        }
        for (int queue = 0; queue < 4; queue++) {
            Check.that(!c.classic().read(c.topic, queue).isEmpty(), "queue " + queue + " has its share");
        }
    }

    private static void largeBodies(Clients c) throws Exception {
        c.create("NORMAL", 1);
        Producer producer = c.producer();
        byte[] body = new byte[4 << 20];
        new Random(1).nextBytes(body);
        for (int i = 0; i < 3; i++) {
            producer.send(c.message("large").setBody(body).build());
        }
        for (MessageView m : consume(c.simple(), 3)) {
            Check.that(Arrays.equals(Clients.bytes(m), body) && !((MessageViewImpl) m).isCorrupted(), "the body is whole");
        }
        // The client has the limit from the server's settings.
        byte[] tooLarge = new byte[body.length + 1];
        Check.refused("max size=4194304", () -> producer.send(c.message("large").setBody(tooLarge).build()));
        Check.equal("status", c.stub().send(tooLarge, properties -> {}).getNumber(), 41301);
    }

    private static void badMessages(Clients c) throws Exception {
        c.create("NORMAL", 1);
        Producer producer = c.producer();
        Check.equal("the status of an empty body", c.stub().send(new byte[0], properties -> {}).getNumber(), 41302);
        refused(40004, () -> producer.send(c.message("x").setTag("a\u0001b").build()));
        refused(40005, () -> producer.send(c.message("x").setKeys("a\u0002b").build()));
        refused(40007, () -> producer.send(c.message("x").addProperty("UNIQ_KEY", "forged").build()));
        refused(40007, () -> producer.send(c.message("x").addProperty("note", "a\u0002TAGS\u0001forged").build()));
        refused(43101, () -> producer.send(c.message("x").addProperty("note", "n".repeat(16 << 10)).build()));
        MessageBuilder crowded = c.message("crowded");
        numbered("p", 128).forEach(name -> crowded.addProperty(name, "v"));
        producer.send(crowded.build());
        refused(43101, () -> producer.send(crowded.addProperty("oneMore", "v").build()));
        refused(40002, () -> producer.send(c.message("x").setTopic("RMQ_SYS_TRANS_HALF_TOPIC").build()));
        Check.equal("bodies", bodies(consume(c.simple(), 1)), List.of("crowded"));
    }

    private static void fifo(Clients c) throws Exception {
        c.create("FIFO", 2, group -> group.setConsumeMessageOrderly(true));
        Producer producer = c.producer();
        List<String> groups = List.of("a", "b", "c", "d", "e");
        for (int i = 0; i < 10; i++) {
            for (String group : groups) {
                producer.send(c.message(numbered(group, 10).get(i)).setMessageGroup(group).build());
            }
        }
        refused(40006, () -> producer.send(c.message("x").setMessageGroup("g".repeat(64)).build()));
        List<MessageView> got = consume(c.simple(), 50);
        for (String group : groups) {
            Check.equal("group " + group, bodies(got.stream().filter(m -> m.getMessageGroup().equals(Optional.of(group))).toList()), numbered(group, 10));
        }
    }

    /** A run against the proxy confirms that this is its rule. */
    private static void fifoQueues(Clients c) throws Exception {
        int queues = 7;
        c.create("FIFO", queues);
        Producer producer = c.producer();
        List<String> groups = new ArrayList<>(numbered("order", 100));
        groups.addAll(List.of("订单-1", "é", "📦", "polygenelubricants" /* its hash is the least int */, "g".repeat(63)));
        Map<String, Integer> want = new HashMap<>(), got = new HashMap<>();
        for (String group : groups) {
            producer.send(c.message(group).setMessageGroup(group).build());
            want.put(group, Hashing.consistentHash(group.hashCode(), queues));
        }
        Check.eventually("the queue of each group", () -> {
            for (int queue = 0; queue < queues; queue++) {
                for (MessageExt m : c.classic().read(c.topic, queue)) {
                    got.put(new String(m.getBody(), UTF_8), queue);
                }
            }
            return got;
        }, want);
    }

    private static void delayed(Clients c) throws Exception {
        c.create("DELAY", 4);
        Producer producer = c.producer();
        SimpleConsumer consumer = c.simple();
        long now = System.currentTimeMillis();
        Map<String, Long> due = Map.of("past", now - 60_000, "soon", now + 2_000, "later", now + 4_321);
        for (var timer : due.entrySet()) {
            producer.send(c.message(timer.getKey()).setDeliveryTimestamp(timer.getValue()).build());
        }
        producer.send(c.message("far").setDeliveryTimestamp(now + Duration.ofHours(23).toMillis()).build());
        refused(40012, () -> producer.send(c.message("too far").setDeliveryTimestamp(now + Duration.ofDays(400).toMillis()).build()));
        for (int i = 0; i < due.size(); i++) {
            MessageView m = receive(consumer, 1, LONG).get(0);
            Check.equal("the delivery time of " + body(m), m.getDeliveryTimestamp(), Optional.ofNullable(due.get(body(m))));
            Check.that(System.currentTimeMillis() >= due.get(body(m)), body(m) + " is not early");
            Check.equal("topic", m.getTopic(), c.topic);
            Check.equal("properties", m.getProperties(), Map.of());
        }
        receiveNothing(consumer);
    }

    private static void recall(Clients c) throws Exception {
        c.create("DELAY", 1);
        Producer producer = c.producer();
        SimpleConsumer consumer = c.simple();
        long due = System.currentTimeMillis() + 15_000;
        SendReceipt recalled = producer.send(c.message("recalled").setDeliveryTimestamp(due).build());
        Check.equal("the recalled id", producer.recallMessage(c.topic, recalled.getRecallHandle()).getMessageId(), recalled.getMessageId());
        SendReceipt kept = producer.send(c.message("kept").setDeliveryTimestamp(due).build());

        Check.equal("bodies", bodies(consume(consumer, 1)), List.of("kept"));
        receiveNothing(consumer);
        // The proxy calls both an internal error, and Silo a bad request.
        Check.refused("response-code=", () -> producer.recallMessage(c.topic, kept.getRecallHandle()));
        Check.refused("response-code=", () -> producer.recallMessage(c.topic, "nonsense"));
    }

    private static void priority(Clients c) throws Exception {
        c.create("PRIORITY", 4);
        Producer producer = c.producer();
        for (int priority : List.of(1, 0, 9, 2, 0, 3, 1)) {
            producer.send(c.message("p" + priority).setPriority(priority).build());
        }
        // A priority above the last queue's shares that queue.
        Check.eventually("the messages of queue 3", () -> c.classic().read(c.topic, 3).size(), 2);
        Check.eventually("the messages of queue 1", () -> c.classic().read(c.topic, 1).size(), 2);
        SimpleConsumer consumer = c.simple();
        for (int priority : List.of(9, 3, 2, 1, 1, 0, 0)) {
            MessageView m = receive(consumer, 1, LONG).get(0);
            Check.equal("body", body(m), "p" + priority);
            Check.equal("priority", m.getPriority(), Optional.of(priority));
        }
    }

    private static void commitAndRollback(Clients c) throws Exception {
        c.create("TRANSACTION", 4);
        Producer producer = c.producer(m -> TransactionResolution.UNKNOWN);
        SimpleConsumer consumer = c.simple();
        Transaction committed = producer.beginTransaction(), rolledBack = producer.beginTransaction();
        SendReceipt receipt = producer.send(c.message("committed").setTag("paid").addProperty("city", "Oslo").build(), committed);
        producer.send(c.message("rolled back").build(), rolledBack);
        receiveNothing(consumer);

        rolledBack.rollback();
        committed.commit();
        MessageView m = consume(consumer, 1).get(0);
        Check.equal("body", body(m), "committed");
        Check.equal("id", m.getMessageId(), receipt.getMessageId());
        Check.equal("tag", m.getTag(), Optional.of("paid"));
        Check.equal("city", m.getProperties().get("city"), "Oslo");
        receiveNothing(consumer);
    }

    /** The producer that sent the messages is gone, and another of the topic is asked. */
    private static void checkBack(Clients c) throws Exception {
        c.create("TRANSACTION", 4);
        try (Producer sender = c.producer(m -> TransactionResolution.UNKNOWN)) {
            for (String body : List.of("commit", "rollback", "unknown at first")) {
                sender.send(c.message(body).setKeys("k").addProperty("city", "Oslo").build(), sender.beginTransaction());
            }
        }
        Map<String, MessageView> asked = new ConcurrentHashMap<>();
        c.producer(m -> {
            boolean first = asked.put(body(m), m) == null;
            return switch (body(m)) {
                case "rollback" -> TransactionResolution.ROLLBACK;
                case "commit" -> TransactionResolution.COMMIT;
                default -> first ? TransactionResolution.UNKNOWN : TransactionResolution.COMMIT;
            };
        });
        SimpleConsumer consumer = c.simple();
        Check.equal("bodies", sorted(consume(consumer, 2)), List.of("commit", "unknown at first"));
        Check.eventually("the number of messages that were checked", asked::size, 3);
        for (MessageView m : asked.values()) {
            Check.equal("topic", m.getTopic(), c.topic);
            Check.equal("keys", List.copyOf(m.getKeys()), List.of("k"));
            Check.equal("city", m.getProperties().get("city"), "Oslo");
        }
        receiveNothing(consumer);
    }
}
