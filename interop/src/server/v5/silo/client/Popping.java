package silo.client;

import static java.util.Map.entry;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.apache.rocketmq.common.message.MessageRequestMode.POP;
import static org.apache.rocketmq.common.message.MessageRequestMode.PULL;
import static org.apache.rocketmq.remoting.protocol.RequestCode.ACK_MESSAGE;
import static org.apache.rocketmq.remoting.protocol.RequestCode.BATCH_ACK_MESSAGE;
import static org.apache.rocketmq.remoting.protocol.RequestCode.CHANGE_MESSAGE_INVISIBLETIME;
import static org.apache.rocketmq.remoting.protocol.RequestCode.NOTIFICATION;
import static org.apache.rocketmq.remoting.protocol.RequestCode.PEEK_MESSAGE;
import static org.apache.rocketmq.remoting.protocol.RequestCode.POLLING_INFO;
import static org.apache.rocketmq.remoting.protocol.RequestCode.POP_MESSAGE;
import static org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel.BROADCASTING;
import static org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel.CLUSTERING;
import static silo.client.Check.PATIENCE_MILLIS;
import static silo.client.Check.equal;
import static silo.client.Check.eventually;
import static silo.client.Clients.bodies;
import static silo.client.Clients.body;
import static silo.client.Clients.numbered;
import static silo.client.Clients.sorted;
import static silo.client.Popper.HOUR_MILLIS;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** POP with the classic client. Unless a scenario says otherwise, it holds for RocketMQ's broker too. */
@SuppressWarnings("deprecation") // the way to the consumer's queues
final class Popping {
    static final Map<String, ClientDriver.Scenario> ALL = Map.ofEntries(
        entry("popPush", Popping::push), entry("popFilters", Popping::filters), entry("popRetry", Popping::retry),
        entry("popSwitch", Popping::switchModes), entry("popOrdered", Popping::ordered), entry("popBatchAck", Popping::batchAck),
        entry("popPeek", Popping::peek), entry("popCodes", Popping::codes), entry("popAssignment", Popping::assignment),
        entry("popLateAck", Popping::lateAck), entry("popResend", Popping::resend), entry("aclAllowed.pop", Popping::acl),
        entry("popCrash", Popping::crash), entry("popCrash.ready", c -> await(Popping.READY_FOR_KILL)), entry("popCrash.restarted", c -> Popping.RESTARTED.countDown()),
        entry("popHandover.1", c -> turn(c, 1)), entry("popHandover.2", c -> turn(c, 2)), entry("popHandover.3", c -> turn(c, 3)));

    /** An invisible time that a scenario waits for, and within which it must acknowledge. */
    private static final long BRIEF_MILLIS = 10_000;
    private static final CountDownLatch READY_FOR_KILL = new CountDownLatch(1), RESTARTED = new CountDownLatch(1);

    private Popping() {}

    private static Popper popTopic(Clients c, int queues) throws Exception {
        c.createTopic(queues);
        var popper = new Popper(c);
        popper.setMode(POP);
        return popper;
    }

    /** Returns a push consumer that asks the broker for its queues, and is not started. */
    private static Member assigned(Clients c, String tags) throws Exception {
        Member member = c.member(c.group, tags);
        member.consumer.setClientRebalance(false);
        return member;
    }

    private static boolean pops(Member member) {
        return !member.consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getPopProcessQueueTable().isEmpty();
    }

    private static void awaitMode(Member member, Clients c, boolean pop) throws Exception {
        eventually("whether the consumer pops, and pulls", () -> {
            member.rebalance();
            return List.of(pops(member), !member.queues(c.topic).isEmpty());
        }, List.of(pop, !pop));
    }

    /** Returns each message as its body and its reconsumeTimes, sorted. */
    private static List<String> attempts(Collection<MessageExt> messages) {
        return sorted(messages.stream().map(m -> body(m) + ":" + m.getReconsumeTimes()).toList());
    }

    private static void push(Clients c) throws Exception {
        Popper popper = popTopic(c, 3);
        Member one = assigned(c, "*").start(), other = assigned(c, "*").start();
        awaitMode(one, c, true);
        awaitMode(other, c, true);
        List<String> sent = numbered("m", 60);
        c.send(sent, 3);
        eventually("the messages consumed", () -> sorted(bodies(Stream.concat(one.seen.stream(), other.seen.stream()).toList())), sent);
        eventually("the lag", popper::lag, 0L);
    }

    /** It needs Silo, whose operator resends the dead letter. */
    private static void resend(Clients c) throws Exception {
        popTopic(c, 1);
        Member member = assigned(c, "*");
        Consuming.awaitResent(c, member);
        equal("whether the consumer pops", pops(member), true);
    }

    private static void filters(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        sendTagged(c, "red", "green", "green", "blue");
        Member byTags = assigned(c, "red || blue").start();
        byTags.await(List.of("red", "blue"));
        eventually("the lag", popper::lag, 0L);
        byTags.consumer.shutdown();

        // The group changes its filter, and has skipped the green ones for good.
        Member bySql = assigned(c, "*");
        bySql.consumer.subscribe(c.topic, MessageSelector.bySql("letters > 4 AND TAGS <> 'brown'"));
        awaitMode(bySql.start(), c, true);
        sendTagged(c, "brown", "pink", "yellow");
        bySql.await(List.of("yellow"));
    }

    private static void sendTagged(Clients c, String... tags) throws Exception {
        for (String tag : tags) {
            Message m = c.message(tag);
            m.setTags(tag);
            m.putUserProperty("letters", String.valueOf(tag.length()));
            c.send(m, 0);
        }
    }

    /** The client hides a message for 10 seconds after its first failure. */
    private static void retry(Clients c) throws Exception {
        Popper popper = popTopic(c, 2);
        Message sent = c.message("m".repeat(5000)); // the client compresses it
        sent.setTags("red");
        sent.setKeys("key");
        sent.putUserProperty("own", "kept");
        String id = c.send(sent, 1).getMsgId();
        Member member = assigned(c, "red").start(m -> m.getReconsumeTimes() > 0);
        member.await(List.of(body(sent), body(sent)));
        MessageExt again = member.seen.get(1);
        equal("the retry", List.of(again.getTopic(), again.getReconsumeTimes(), again.getMsgId(), again.getTags(), again.getKeys(), again.getUserProperty("own")),
            List.of(c.topic, 1, id, "red", "key", "kept"));
        eventually("the lag", popper::lag, 0L);
    }

    /** Each mode leaves a retry, which the consumer gets after it has switched to the other. */
    private static void switchModes(Clients c) throws Exception {
        c.createTopic(2);
        var popper = new Popper(c);
        Member member = assigned(c, "*");
        member.retryLevel = 2;
        c.send(List.of("pulled", "fails when pulled"), 2);
        member.start(m -> !body(m).startsWith("fails") || m.getReconsumeTimes() > 0);
        awaitAttempts(member, "pulled:0", "fails when pulled:0");

        member.retryLevel = 0;
        popper.setMode(POP);
        awaitMode(member, c, true);
        c.send(List.of("popped", "fails when popped"), 2);
        awaitAttempts(member, "fails when pulled:1", "popped:0", "fails when popped:0");

        popper.setMode(PULL);
        awaitMode(member, c, false);
        c.send(List.of("pulled again"), 1);
        awaitAttempts(member, "fails when popped:1", "pulled again:0");
    }

    /** Allows for further ones: a switch repeats messages. */
    private static void awaitAttempts(Member member, String... want) throws Exception {
        eventually("the attempts that are missing", () -> {
            member.rebalance();
            List<String> seen = attempts(member.seen);
            return Stream.of(want).filter(attempt -> !seen.contains(attempt)).toList();
        }, List.of());
    }

    private static void assignment(Clients c) throws Exception {
        c.createTopic(5);
        var popper = new Popper(c);
        equal("before any heartbeat", popper.assignment("stranger", "AVG", CLUSTERING), null);
        eventually("a broadcasting client's", () -> popper.assignment("stranger", "AVG", BROADCASTING), List.of(0, 1, 2, 3, 4));
        List<String> ids = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            ids.add(assigned(c, "*").start().consumer.buildMQClientId());
        }
        record Case(MessageRequestMode mode, int share, String strategy, String want) {}
        for (Case test : List.of(
            new Case(PULL, 0, "AVG", "[0, 1][2, 3][4]"),
            new Case(PULL, 0, "AVG_BY_CIRCLE", "[0, 3][1, 4][2]"),
            new Case(POP, 0, "AVG", "[-1][-1][-1]"),
            new Case(POP, 1, "AVG", "[0, 1, 2, 3][2, 3, 4][0, 1, 4]"),
            new Case(POP, 1, "AVG_BY_CIRCLE", "[0, 1, 3, 4][1, 2, 4][0, 2, 3]"),
            new Case(POP, 2, "AVG", "[-1][-1][-1]"))) {
            popper.setMode(test.mode, test.share);
            eventually("the queues of " + test, () -> {
                var all = new StringBuilder();
                for (String id : sorted(ids)) {
                    all.append(popper.assignment(id, test.strategy, CLUSTERING));
                }
                return all.toString();
            }, test.want);
        }
    }

    private static void ordered(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        popper.ordered = true;
        c.send(List.of("first", "second"), 1);
        MessageExt first = popper.pop(1, HOUR_MILLIS).get(0);
        equal("a pop while the first is held", popper.popNow(), List.of());
        popper.hide(first, 100);
        List<MessageExt> again = popper.pop(1, HOUR_MILLIS);
        equal("the retry", attempts(again), List.of("first:1"));
        equal("its offset", again.get(0).getQueueOffset(), 0L);
        popper.ack(again.get(0));
        equal("the next", attempts(popper.pop(1, HOUR_MILLIS)), List.of("second:0"));
    }

    private static void batchAck(Clients c) throws Exception {
        Popper popper = popTopic(c, 2);
        c.send(numbered("m", 24), 2);
        List<MessageExt> popped = new ArrayList<>(popper.pop(24, BRIEF_MILLIS));
        MessageExt extended = take(popped, "m-007");
        popper.hide(extended, HOUR_MILLIS);
        take(popped, "m-000");
        take(popped, "m-019");
        popper.batchAck(popped);

        List<MessageExt> again = popper.pop(2, HOUR_MILLIS);
        equal("the retries", attempts(again), List.of("m-000:1", "m-019:1"));
        popper.batchAck(again);
        popper.ack(extended);
        equal("a further pop", popper.popNow(), List.of());
        eventually("the lag", popper::lag, 0L);
    }

    private static MessageExt take(List<MessageExt> messages, String body) {
        return messages.remove(bodies(messages).indexOf(body));
    }

    private static void peek(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        var waiting = popper.startPop(1, HOUR_MILLIS, PATIENCE_MILLIS);
        eventually("the waiting pops", () -> popper.ask(POLLING_INFO, Map.of()).getExtFields().get("pollingNum"), "1");
        c.send(List.of("awaited"), 1);
        equal("the waiting pop", bodies(waiting.get()), List.of("awaited"));

        eventually("a notification without a message", () -> popper.ask(NOTIFICATION, Map.of()).getExtFields().get("hasMsg"), "false");
        var notified = new FutureTask<>(() -> popper.ask(NOTIFICATION, Map.of("pollTime", PATIENCE_MILLIS / 2)));
        new Thread(notified).start();
        c.send(List.of("a", "b", "c"), 1);
        equal("a notification", notified.get().getExtFields().get("hasMsg"), "true");
        eventually("a peek", () -> {
            RemotingCommand peeked = popper.ask(PEEK_MESSAGE, Map.of("maxMsgNums", 2));
            return peeked.getBody() == null ? null : List.of(bodies(MessageDecoder.decodes(ByteBuffer.wrap(peeked.getBody()))), peeked.getExtFields().get("restNum"));
        }, List.of(List.of("a", "b"), "3"));
        equal("a pop", popper.popNow(), List.of("a", "b", "c"));
    }

    private static void codes(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        Map<String, Object> held = Map.of("queueId", 0, "offset", 5, "extraInfo", "5 1 1000 0 0 broker-a 0 5");
        record Case(int request, Map<String, Object> fields, int response) {}
        for (Case test : List.of(
            new Case(POP_MESSAGE, Map.of(), 210),
            new Case(POP_MESSAGE, Map.of("pollTime", 100), 210),
            new Case(POP_MESSAGE, Map.of("pollTime", 100, "bornTime", 1), 210),
            new Case(POP_MESSAGE, Map.of("maxMsgNums", 33), 29),
            new Case(POP_MESSAGE, Map.of("queueId", 1), 29),
            new Case(POP_MESSAGE, Map.of("topic", "missing"), 17),
            new Case(POP_MESSAGE, Map.of("expType", "SQL92", "exp", "a =="), 23),
            new Case(PEEK_MESSAGE, Map.of(), 19),
            new Case(PEEK_MESSAGE, Map.of("queueId", 1), 29),
            new Case(NOTIFICATION, Map.of("topic", "missing"), 17),
            new Case(POLLING_INFO, Map.of("topic", "missing"), 17),
            new Case(ACK_MESSAGE, held, 208),
            new Case(ACK_MESSAGE, with(held, "queueId", 1), 13),
            new Case(ACK_MESSAGE, with(held, "topic", "missing"), 17),
            new Case(BATCH_ACK_MESSAGE, Map.of(), 208),
            new Case(CHANGE_MESSAGE_INVISIBLETIME, held, 208),
            new Case(CHANGE_MESSAGE_INVISIBLETIME, with(held, "queueId", 1), 13))) {
            equal("the code of " + test, popper.ask(test.request, test.fields).getCode(), test.response);
        }

        c.send(List.of("a", "b", "c"), 1);
        eventually("the queue's end", () -> c.producer().maxOffset(c.queue(0)), 3L);
        RemotingCommand popped = popper.ask(POP_MESSAGE, Map.of("maxMsgNums", 2));
        var fields = new TreeMap<>(popped.getExtFields());
        fields.keySet().removeAll(Set.of("popTime", "reviveQid"));
        equal("a pop's response", popped.getRemark() + " " + fields, "FOUND {invisibleTime=3600000, msgOffsetInfo=0 0 0,1, restNum=1, startOffsetInfo=0 0 0}");
    }

    private static Map<String, Object> with(Map<String, Object> fields, String name, Object value) {
        var changed = new HashMap<>(fields);
        changed.put(name, value);
        return changed;
    }

    /** Only for Silo. RocketMQ answers with success, and delivers the message again. */
    private static void lateAck(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        c.send(List.of("m"), 1);
        MessageExt late = popper.pop(1, 50).get(0), again = popper.pop(1, HOUR_MILLIS).get(0);
        equal("a late ack", popper.tryAck(late), AckStatus.NO_EXIST);
        equal("a late change", popper.tryHide(late, HOUR_MILLIS), AckStatus.NO_EXIST);
        equal("the lag", popper.lag(), 1L);
        popper.ack(again);
        equal("the lag", popper.lag(), 0L);
    }

    /** Only for Silo, with testdata/plain_acl.yml. */
    private static void acl(Clients c) throws Exception {
        c.signAs("admin", "admin-secret");
        var admin = new Popper(c);
        admin.setMode(POP);
        c.signAs("worker", "worker-secret");
        var worker = new Popper(c);
        Check.refused("CODE: 16", () -> worker.setMode(PULL));
        c.send(List.of("retried"), 1);
        worker.hide(worker.pop(1, HOUR_MILLIS).get(0), 0);
        Member member = assigned(c, "*").start();
        awaitAttempts(member, "retried:1");
        eventually("the lag", admin::lag, 0L);

        // Its heartbeats now name the retry topic of its pops too.
        admin.setMode(PULL);
        awaitMode(member, c, false);
        member.consumer.shutdown();
        worker.topic = "aclDenied";
        Check.refused("may not use the topic aclDenied", worker::popNow);
    }

    private static void await(CountDownLatch latch) throws Exception {
        Check.that(latch.await(3 * PATIENCE_MILLIS, MILLISECONDS), "the other step comes in time");
    }

    /** Only for Silo, which is killed and restarted between the steps ready and restarted. */
    private static void crash(Clients c) throws Exception {
        Popper popper = popTopic(c, 1);
        c.send(List.of("held", "acknowledged"), 1);
        popper.ack(popper.pop(2, HOUR_MILLIS).get(1));
        Member member = assigned(c, "*");
        member.consumer.setHeartbeatBrokerInterval((int) HOUR_MILLIS); // it must resume without one
        c.send(List.of("before"), 1);
        member.start().await(List.of("before"));
        eventually("the lag", popper::lag, 1L);
        READY_FOR_KILL.countDown();

        await(RESTARTED);
        long start = System.nanoTime();
        c.send(List.of("after"), 1);
        eventually("the attempts", () -> attempts(member.seen), List.of("after:0", "before:0", "held:1"));
        // The client waits 3 seconds after a failed pop, and 25 for a response.
        Check.that(System.nanoTime() - start < MILLISECONDS.toNanos(15_000), "the consumer resumes within 15 seconds");
    }

    /** Brokers take turns on one directory. Each leaves a backlog, a retry, and a message that is popped and not acknowledged. */
    private static void turn(Clients c, int turn) throws Exception {
        Popper popper = turn == 1 ? popTopic(c, 1) : new Popper(c);
        if (turn > 1) {
            Member member = assigned(c, "*").start();
            // RocketMQ resumes at Silo's consumer offset, and so does not count the pop.
            String left = " " + (turn - 1) + ":", held = "held" + left + (turn == 2 ? 1 : 0);
            eventually("the attempts", () -> attempts(member.seen), List.of("backlog" + left + 0, "failed" + left + 1, held));
            Check.that(pops(member), "the mode has come with the directory");
            eventually("the lag", popper::lag, 0L);
            member.consumer.shutdown();
        }
        if (turn < 3) {
            c.send(List.of("acknowledged " + turn, "failed " + turn, "held " + turn, "backlog " + turn), 1);
            List<MessageExt> popped = popper.pop(3, turn == 1 ? BRIEF_MILLIS : HOUR_MILLIS);
            popper.ack(popped.get(0));
            popper.hide(popped.get(1), 0);
            if (turn == 2) {
                eventually("the retry", () -> popper.ask(PEEK_MESSAGE, Map.of()).getExtFields().get("restNum"), "2"); // with the backlog
            }
        }
    }
}
