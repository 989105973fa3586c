package silo.client;

import static silo.client.Check.equal;
import static silo.client.Check.eventually;
import static silo.client.Clients.bodies;
import static silo.client.Clients.body;
import static silo.client.Clients.numbered;
import static silo.client.Clients.sorted;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Push consumers. */
@SuppressWarnings("deprecation") // the way to a consumer's locks
final class Consuming {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "clustering", Consuming::clustering, "broadcasting", Consuming::broadcasting, "orderly", Consuming::orderly,
        "tags", Consuming::tags, "resume", Consuming::resume, "retries", Consuming::retries,
        "orderlyRetries", Consuming::orderlyRetries, "resend", Consuming::resend);

    private Consuming() {}

    /** Only the broker's notice can make the first member give up queues, and take them back. */
    private static void clustering(Clients c) throws Exception {
        c.createTopic(4);
        Member first = c.member(c.group, "*").start();
        eventually("queues alone", () -> first.queues(c.topic).size(), 4);
        Member second = c.member(c.group, "*").start();
        eventually("queues shared", () -> List.of(first.queues(c.topic).size(), second.queues(c.topic).size()), List.of(2, 2));

        c.send(numbered("m", 40), 4);
        eventually("consumed", () -> sorted(bodies(Stream.concat(first.seen.stream(), second.seen.stream()).toList())), numbered("m", 40));
        equal("the first member's share", first.seen.size(), 20);

        c.stopAtEnd(second, c.queue(0), c.queue(1), c.queue(2), c.queue(3));
        eventually("queues alone again", () -> first.queues(c.topic).size(), 4);
        first.seen.clear();
        c.send(numbered("n", 8), 4);
        first.await(numbered("n", 8));
    }

    private static void broadcasting(Clients c) throws Exception {
        c.createTopic(2);
        List<Member> members = List.of(c.member(c.group, "*"), c.member(c.group, "*"));
        for (Member m : members) {
            // The enum's package differs between the releases.
            m.consumer.setMessageModel(Enum.valueOf(m.consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
            m.start();
        }
        c.send(numbered("m", 10), 2);
        for (Member m : members) {
            m.await(numbered("m", 10));
        }
    }

    private static void orderly(Clients c) throws Exception {
        c.createTopic(1);
        c.send(numbered("m", 50), 1);
        Member first = c.member(c.group, "*").startOrderly(m -> true);
        first.await(numbered("m", 50));
        equal("order", bodies(first.seen), numbered("m", 50));

        // It subscribes to the same, and never asks for a queue by itself.
        Member rival = c.member(c.group, "*");
        rival.consumer.setAllocateMessageQueueStrategy(new NoQueues());
        var locks = rival.startOrderly(m -> true).consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl();
        Check.that(!locks.lock(c.queue(0)), "a held lock is refused");
        c.stopAtEnd(first, c.queue(0));
        eventually("the lock after its holder has left", () -> locks.lock(c.queue(0)), true);
        locks.unlock(c.queue(0), false);
        rival.consumer.shutdown();

        c.send(numbered("n", 50), 1);
        Member next = c.member(c.group, "*").startOrderly(m -> true);
        next.await(numbered("n", 50));
        equal("order", bodies(next.seen), numbered("n", 50));
    }

    private static final class NoQueues implements AllocateMessageQueueStrategy {
        @Override
        public List<MessageQueue> allocate(String group, String member, List<MessageQueue> queues, List<String> members) {
            return List.of();
        }

        @Override
        public String getName() {
            return "none";
        }
    }

    private static void tags(Clients c) throws Exception {
        c.createTopic(1);
        Member member = c.member(c.group, "Aa || 紅").start();
        // BB has the hash of Aa.
        for (String tag : List.of("Aa", "BB", "other", "", "紅", "other")) {
            Message m = c.message("tagged " + tag);
            m.setTags(tag);
            c.send(m, 0);
        }
        member.await(List.of("tagged Aa", "tagged 紅"));
    }

    private static void resume(Clients c) throws Exception {
        c.createTopic(2);
        for (String round : List.of("first", "second")) {
            c.send(numbered(round, 10), 2);
            Member member = c.member(c.group, "*").start();
            member.await(numbered(round, 10));
            c.stopAtEnd(member, c.queue(0), c.queue(1));
            equal("consumed", sorted(bodies(member.seen)), numbered(round, 10));
        }
    }

    private static void retries(Clients c) throws Exception {
        c.createTopic(1);
        Message poison = c.message("poison");
        poison.setTags("tag");
        poison.putUserProperty("note", "kept");
        SendResult sent = c.send(poison, 0);
        c.send(List.of("flaky", "good"), 1);
        Member member = c.member(c.group, "*");
        member.consumer.setMaxReconsumeTimes(2);
        member.start(m -> body(m).equals("good") || body(m).equals("flaky") && m.getReconsumeTimes() == 1);
        member.await(List.of("poison", "poison", "poison", "flaky", "flaky", "good"));
        List<MessageExt> tries = member.seen.stream().filter(m -> body(m).equals("poison")).toList();
        equal("counts", tries.stream().map(MessageExt::getReconsumeTimes).toList(), List.of(0, 1, 2));

        MessageExt dead = awaitDeadLetter(c, "poison");
        equal("first id", dead.getProperty("ORIGIN_MESSAGE_ID"), sent.getOffsetMsgId());
        for (MessageExt m : List.of(tries.get(2), dead)) {
            equal("what a copy keeps", List.of(m.getMsgId(), m.getTags(), m.getUserProperty("note")), List.of(sent.getMsgId(), "tag", "kept"));
        }
    }

    /** An orderly consumer retries by itself, and then sends the message as a producer would. */
    private static void orderlyRetries(Clients c) throws Exception {
        c.createTopic(1);
        c.send(List.of("poison", "good"), 1);
        Member member = c.member(c.group, "*");
        member.consumer.setMaxReconsumeTimes(2);
        member.startOrderly(m -> body(m).equals("good")).await(List.of("poison", "poison", "poison", "good"));
        awaitDeadLetter(c, "poison");
    }

    private static void resend(Clients c) throws Exception {
        c.createTopic(1);
        Member member = c.member(c.group, "*");
        member.consumer.setMaxReconsumeTimes(0);
        awaitResent(c, member);
    }

    /** Fails a message for good. The test resends the dead letter, which comes as a first attempt again. */
    static void awaitResent(Clients c, Member member) throws Exception {
        SendResult sent = c.send(c.message("poison"), 0);
        member.start(m -> member.seen.size() > 1).await(List.of("poison", "poison"));
        MessageExt again = member.seen.get(1);
        equal("the resent message", List.of(again.getMsgId(), again.getTopic(), again.getReconsumeTimes()), List.of(sent.getMsgId(), c.topic, 0));
    }

    private static MessageExt awaitDeadLetter(Clients c, String body) throws Exception {
        c.awaitRoute("%DLQ%" + c.group);
        MessageExt dead = c.awaitQueue(Clients.queue("%DLQ%" + c.group, 0), List.of(body)).get(0);
        equal("first topic", dead.getProperty("RETRY_TOPIC"), c.topic);
        return dead;
    }
}
