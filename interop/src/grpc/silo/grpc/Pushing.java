package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.grpc.Clients.bodies;
import static silo.grpc.Clients.consume;
import static silo.grpc.Clients.numbered;
import static silo.grpc.Clients.receiveNothing;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.remoting.protocol.body.ConsumerRunningInfo;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.ExponentialRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.GroupRetryPolicyType;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import silo.client.Check;

/** Push consumers. */
final class Pushing {
    static final Map<String, Driver.Scenario> ALL = Map.of(
        "push", Pushing::push,
        "pushFiltered", Pushing::pushFiltered,
        "renewal", Pushing::renewal,
        "retries", Pushing::retries,
        "exponentialRetries", Pushing::exponentialRetries,
        "deadLetter", Pushing::deadLetter,
        "resend", Pushing::resend,
        "fifoPush", Pushing::fifoPush,
        "inspected", Pushing::inspected,
        "closed", Pushing::closed);

    /** A push consumer's messages are hidden this long at first. */
    private static final Duration FIRST_LEASE = Duration.ofSeconds(60);

    private Pushing() {}

    /** Two members share the messages, and none comes twice. */
    private static void push(Clients c) throws Exception {
        c.create("NORMAL", 4);
        var inbox = new Inbox();
        c.push(inbox);
        c.push(inbox);
        c.send(c.producer(), numbered("m", 100));
        inbox.await(numbered("m", 100));
        Check.that(inbox.deliveries().stream().allMatch(d -> d.attempt() == 1), "all are first attempts");
    }

    /** What mqadmin's consumerStatus and queryMsgById -d ask for. */
    private static void inspected(Clients c) throws Exception {
        c.create("NORMAL", 1);
        var inbox = new Inbox();
        c.push(inbox);
        c.send(c.producer(), List.of("m"));
        inbox.await(List.of("m"));
        var admin = c.classic().admin();
        String broker = c.server.broker();
        String id = admin.getConsumerConnectionList(broker, c.group, Check.PATIENCE_MILLIS).getConnectionSet().iterator().next().getClientId();

        var info = admin.getConsumerRunningInfo(broker, c.group, id, true, Check.PATIENCE_MILLIS);
        Check.that(info.formatString().contains(c.topic), "the status has the subscription");
        Check.that(info.getJstack().contains("silo.grpc.Pushing"), "the status has the client's stacks");
        Check.that(ConsumerRunningInfo.analyzeSubscription(new TreeMap<>(Map.of(id, info))), "the subscriptions agree");
        Check.equal("the warnings", ConsumerRunningInfo.analyzeProcessQueue(id, info), "");

        String offsetId = ((MessageClientExt) c.classic().read(c.topic, 0).get(0)).getOffsetMsgId();
        var result = admin.consumeMessageDirectly(broker, c.group, id, c.topic, offsetId, Check.PATIENCE_MILLIS);
        Check.equal("the result", result.getConsumeResult(), CMResult.CR_SUCCESS);
        Check.equal("the deliveries", inbox.deliveries().size(), 2);
    }

    private static void pushFiltered(Clients c) throws Exception {
        c.create("NORMAL", 1);
        var inbox = new Inbox();
        c.push(c.group, Receiving.sql("amount > 7"), inbox);
        Producer producer = c.producer();
        for (int amount = 0; amount < 10; amount++) {
            producer.send(c.message("m" + amount).addProperty("amount", "" + amount).build());
        }
        inbox.await(List.of("m8", "m9"));
    }

    /** A listener keeps its message past the first lease. Its first handle must still work. */
    private static void renewal(Clients c) throws Exception {
        c.create("NORMAL", 1, group -> retryAfter(group, 100));
        c.send(c.producer(), List.of("slow"));
        var mayEnd = new CompletableFuture<Void>();
        var inbox = new Inbox(d -> {
            mayEnd.join();
            return d.attempt() > 1;
        });
        try {
            c.push(inbox);
            inbox.awaitAttempts("slow#1");
            // The consumer has free threads, and is polling.
            Check.never("second delivery", () -> inbox.deliveries().size() > 1, FIRST_LEASE.plusSeconds(2));
        } finally {
            mayEnd.complete(null);
        }
        inbox.awaitAttempts("slow#1", "slow#2");
    }

    private static void retries(Clients c) throws Exception {
        c.create("NORMAL", 4, group -> retryAfter(group, 1000, 3000));
        wantRetriesAfter(c, 1000, 3000, 3000);
    }

    private static void exponentialRetries(Clients c) throws Exception {
        c.create("NORMAL", 4, group -> {
            group.getGroupRetryPolicy().setType(GroupRetryPolicyType.EXPONENTIAL);
            group.getGroupRetryPolicy().setExponentialRetryPolicy(new ExponentialRetryPolicy(1000, 3000, 2));
        });
        wantRetriesAfter(c, 1000, 2000, 3000);
    }

    /** The default policy's third retry would not come for a minute. */
    private static void wantRetriesAfter(Clients c, long... millis) throws Exception {
        var inbox = new Inbox(d -> d.attempt() > millis.length);
        c.push(inbox);
        SendReceipt receipt = c.producer().send(c.message("m").build());
        inbox.awaitAttempts("m#1", "m#2", "m#3", "m#4");
        List<Inbox.Delivery> got = inbox.deliveries();
        for (int i = 1; i < got.size(); i++) {
            long waited = got.get(i).millis() - got.get(i - 1).millis();
            // Less a millisecond, for rounding.
            Check.that(waited >= millis[i - 1] - 1, "retry " + i + " waits " + millis[i - 1] + " ms; it waited " + waited);
            Check.equal("id", got.get(i).message().getMessageId(), receipt.getMessageId());
            Check.equal("topic", got.get(i).message().getTopic(), c.topic);
        }
    }

    private static void deadLetter(Clients c) throws Exception {
        c.create("NORMAL", 4, group -> retryAfter(group, 1000).setRetryMaxTimes(2));
        var inbox = new Inbox(d -> false);
        c.push(inbox);
        SendReceipt receipt = c.producer().send(c.message("poison").setTag("paid").addProperty("city", "Oslo").build());
        MessageExt dead = c.classic().await("%DLQ%" + c.group, 1).get(0);
        Check.equal("deliveries", inbox.attempts(), List.of("poison#1", "poison#2", "poison#3"));
        Check.equal("body", new String(dead.getBody(), UTF_8), "poison");
        Check.equal("id", dead.getMsgId(), receipt.getMessageId().toString());
        Check.equal("tag", dead.getTags(), "paid");
        Check.equal("city", dead.getUserProperty("city"), "Oslo");

        // An operator reads the dead letters like any topic.
        try (var operator = new Clients("%DLQ%" + c.group, c.server)) {
            c.classic().createGroup(c.group + "-operators", group -> {});
            SimpleConsumer reader = operator.simple(c.group + "-operators", FilterExpression.SUB_ALL);
            Check.equal("the dead letters", bodies(consume(reader, 1)), List.of("poison"));
        }
    }

    /** It needs Silo, whose operator resends the dead letter. That has all its attempts again. */
    private static void resend(Clients c) throws Exception {
        c.create("NORMAL", 4, group -> retryAfter(group, 1000).setRetryMaxTimes(1));
        var inbox = new Inbox(d -> false);
        c.push(inbox);
        c.send(c.producer(), List.of("poison"));
        inbox.awaitAttempts("poison#1", "poison#2", "poison#1", "poison#2");
    }

    /** The client retries by itself, forwards what still fails, and only then goes on. */
    private static void fifoPush(Clients c) throws Exception {
        c.create("FIFO", 4, group -> {
            retryAfter(group, 100).setRetryMaxTimes(2);
            group.setConsumeMessageOrderly(true);
        });
        sendInOrder(c, List.of("first", "flaky", "poison", "last"));
        var inbox = new Inbox(d -> !d.body().equals("poison") && (!d.body().equals("flaky") || d.attempt() == 2));
        c.push(inbox);
        inbox.awaitAttempts("first#1", "flaky#1", "flaky#2", "poison#1", "poison#2", "poison#3", "last#1");
        MessageExt dead = c.classic().await("%DLQ%" + c.group, 1).get(0);
        Check.equal("the dead letter", new String(dead.getBody(), UTF_8), "poison");
    }

    /** A FIFO consumer is closed while it waits to retry, so it leaves with messages in hand. */
    private static void closed(Clients c) throws Exception {
        c.create("FIFO", 1, group -> {
            retryAfter(group, 1000).setRetryMaxTimes(1000);
            group.setConsumeMessageOrderly(true);
        });
        sendInOrder(c, List.of("done", "held", "behind"));
        var leaving = new Inbox(d -> d.body().equals("done"));
        PushConsumer consumer = c.push(leaving);
        Check.eventually("the consumer has failed", () -> leaving.attempts().contains("held#1"), true);
        SimpleConsumer next = c.simple();
        receiveNothing(next);

        consumer.close();
        var watch = new Stopwatch();
        Check.equal("bodies", bodies(consume(next, 2)), List.of("held", "behind"));
        watch.wantAtMost(Crashes.SECONDS, "the hand-over");
    }

    private static void sendInOrder(Clients c, List<String> bodies) throws Exception {
        Producer producer = c.producer();
        for (String body : bodies) {
            producer.send(c.message(body).setMessageGroup("g").build());
        }
    }

    private static SubscriptionGroupConfig retryAfter(SubscriptionGroupConfig group, long... millis) {
        group.getGroupRetryPolicy().setType(GroupRetryPolicyType.CUSTOMIZED);
        group.getGroupRetryPolicy().setCustomizedRetryPolicy(new CustomizedRetryPolicy(millis));
        return group;
    }
}
