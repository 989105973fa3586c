package silo.client;

import static silo.client.Check.equal;
import static silo.client.Clients.bodies;
import static silo.client.Clients.numbered;
import static silo.client.Clients.sorted;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** The ways to send, and to find a message again. */
@SuppressWarnings("deprecation") // the producer's lookups
final class Sending {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "autoCreate", Sending::autoCreate, "sync", Sending::sync, "async", Sending::async, "oneWay", Sending::oneWay,
        "batch", Sending::batch, "delayed", Sending::delayed, "compressed", Sending::compressed,
        "lookup", Sending::lookup, "offsetByTime", Sending::offsetByTime);

    private Sending() {}

    private static void autoCreate(Clients c) throws Exception {
        c.producer().setDefaultTopicQueueNums(3);
        SendResult sent = c.producer().send(c.message("first"));
        c.awaitRoute(c.topic);
        equal("queues", c.producer().fetchPublishMessageQueues(c.topic).size(), 3);
        c.awaitQueue(sent.getMessageQueue(), List.of("first"));
    }

    private static void sync(Clients c) throws Exception {
        c.createTopic(2);
        c.send(c.message("before"), 1);
        Message m = c.message("größe 大小");
        m.setTags("標籤");
        m.setKeys(List.of("k1", "k2"));
        m.setFlag(-7);
        m.putUserProperty("note", "a \"quoted\" \\ välue\n");
        SendResult sent = c.send(m, 1);
        equal("queue", sent.getMessageQueue(), c.queue(1));
        equal("offset", sent.getQueueOffset(), 1L);

        MessageExt got = c.awaitQueue(c.queue(1), List.of("before", "größe 大小")).get(1);
        equal("tag", got.getTags(), "標籤");
        equal("keys", got.getKeys(), "k1 k2");
        equal("flag", got.getFlag(), -7);
        equal("property", got.getUserProperty("note"), m.getUserProperty("note"));
        equal("unique key", got.getMsgId(), sent.getMsgId());
        equal("id", ((MessageClientExt) got).getOffsetMsgId(), sent.getOffsetMsgId());
        equal("born host", got.getBornHostString(), "127.0.0.1");
    }

    private static void async(Clients c) throws Exception {
        c.createTopic(1);
        List<String> bodies = numbered("m", 200);
        List<CompletableFuture<SendResult>> results = new ArrayList<>();
        for (String body : bodies) {
            var result = new CompletableFuture<SendResult>();
            results.add(result);
            c.producer().send(c.message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult r) {
                    result.complete(r);
                }

                @Override
                public void onException(Throwable e) {
                    result.completeExceptionally(e);
                }
            });
        }
        String[] byOffset = new String[bodies.size()];
        for (int i = 0; i < byOffset.length; i++) {
            byOffset[(int) results.get(i).get().getQueueOffset()] = bodies.get(i);
        }
        c.awaitQueue(c.queue(0), List.of(byOffset));
    }

    private static void oneWay(Clients c) throws Exception {
        c.createTopic(1);
        List<String> bodies = numbered("m", 100);
        for (String body : bodies) {
            c.producer().sendOneway(c.message(body));
        }
        c.awaitQueue(c.queue(0), bodies);
    }

    private static void batch(Clients c) throws Exception {
        c.createTopic(1);
        c.send(c.message("before"), 0);
        List<Message> batch = numbered("m", 3).stream().map(c::message).toList();
        for (Message m : batch) {
            m.setTags("tag-" + Clients.body(m));
            m.setKeys("key-" + Clients.body(m));
        }
        SendResult sent = c.producer().send(batch);
        equal("offset", sent.getQueueOffset(), 1L);
        List<MessageExt> got = c.awaitQueue(c.queue(0), List.of("before", "m-000", "m-001", "m-002")).subList(1, 4);
        equal("unique keys", got.stream().map(MessageExt::getMsgId).toList(), List.of(sent.getMsgId().split(",")));
        equal("ids", got.stream().map(m -> ((MessageClientExt) m).getOffsetMsgId()).toList(), List.of(sent.getOffsetMsgId().split(",")));
        equal("by tag", bodies(c.reader().pull(c.queue(0), "tag-m-001", 0, 32).getMsgFoundList()), List.of("m-001"));
        equal("by key", byKey(c, "key-m-002"), List.of("m-002"));
    }

    private static void delayed(Clients c) throws Exception {
        c.createTopic(2);
        Message m = c.message("late");
        m.setDelayTimeLevel(2);
        m.setTags("tag");
        SendResult sent = c.send(m, 1);
        MessageExt got = c.awaitQueue(c.queue(1), List.of("late")).get(0);
        Check.that(got.getStoreTimestamp() - got.getBornTimestamp() >= 2000, "the message has waited 2 s");
        equal("unique key", got.getMsgId(), sent.getMsgId());
        equal("by tag", bodies(c.reader().pull(c.queue(1), "tag", 0, 32).getMsgFoundList()), List.of("late"));
    }

    private static void compressed(Clients c) throws Exception {
        c.createTopic(1);
        String text = "squeeze ".repeat(20_000);
        c.send(c.message(text), 0);
        Message delayed = c.message(text);
        delayed.setDelayTimeLevel(1);
        c.send(delayed, 0);
        for (MessageExt got : c.awaitQueue(c.queue(0), List.of(text, text))) {
            Check.that(got.getStoreSize() < text.length() / 10, "the record is stored compressed");
        }

        byte[] noise = new byte[3 << 20];
        new Random(1).nextBytes(noise);
        c.send(new Message(c.topic, noise), 0);
        Check.that(Arrays.equals(c.read(c.queue(0)).get(2).getBody(), noise), "a body of 3 MiB comes back");
    }

    private static void lookup(Clients c) throws Exception {
        c.createTopic(2);
        List<SendResult> sent = new ArrayList<>();
        for (String body : numbered("m", 4)) {
            Message m = c.message(body);
            m.setKeys(List.of(body, "parity-" + sent.size() % 2));
            sent.add(c.send(m, sent.size() / 2));
        }
        equal("by id", Clients.body(ReleaseScenarios.viewById(c, sent.get(1).getOffsetMsgId())), "m-001");
        // Not viewMessage: that first reads a unique key as an id, and dials the address that it finds.
        var admin = Clients.instance(c.producer()).getMQAdminImpl();
        equal("by unique key", Clients.body(admin.queryMessageByUniqKey(c.topic, sent.get(2).getMsgId())), "m-002");
        equal("by key", byKey(c, "m-003"), List.of("m-003"));
        equal("by shared key", byKey(c, "parity-0"), List.of("m-000", "m-002"));
        Check.refused("no message", () -> byKey(c, "absent"));
        Check.refused("no message", () -> c.producer().queryMessage(c.topic, "m-003", 32, 0, 1000));
    }

    private static List<String> byKey(Clients c, String key) throws Exception {
        return sorted(bodies(c.producer().queryMessage(c.topic, key, 32, 0, Long.MAX_VALUE).getMessageList()));
    }

    private static void offsetByTime(Clients c) throws Exception {
        c.createTopic(1);
        for (String body : numbered("m", 5)) {
            c.send(c.message(body), 0);
            Thread.sleep(3); // so that no two share a millisecond
        }
        List<MessageExt> all = c.awaitQueue(c.queue(0), numbered("m", 5));
        for (MessageExt m : all) {
            equal("offset at its time", c.producer().searchOffset(c.queue(0), m.getStoreTimestamp()), m.getQueueOffset());
            equal("offset just after", c.producer().searchOffset(c.queue(0), m.getStoreTimestamp() + 1), m.getQueueOffset() + 1);
        }
        equal("offset long before", c.producer().searchOffset(c.queue(0), 1), 0L);
        equal("earliest time", c.producer().earliestMsgStoreTime(c.queue(0)), all.get(0).getStoreTimestamp());
        equal("range", List.of(c.producer().minOffset(c.queue(0)), c.producer().maxOffset(c.queue(0))), List.of(0L, 5L));
    }
}
