package silo.client;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static silo.client.Check.equal;
import static silo.client.Clients.bodies;
import static silo.client.Clients.body;
import static silo.client.Clients.numbered;
import static silo.client.Clients.sorted;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Brokers take turns on one directory. Each finishes what the one before has left, and leaves the
 * same: a backlog, a retry and an open transaction. In turn N, delay level N must be long.
 */
@SuppressWarnings("deprecation") // the producer's offsets
final class Handover {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "handover.1", c -> turn(c, 1), "handover.2", c -> turn(c, 2), "handover.3", c -> turn(c, 3));

    private static final int QUEUES = 3;

    private Handover() {}

    private static void turn(Clients c, int turn) throws Exception {
        String retry = "retry " + turn, open = "open " + turn, inherited = "open " + (turn - 1);
        List<String> want = new ArrayList<>(List.of(retry, "committed " + turn));
        if (turn == 1) {
            c.createTopic(QUEUES);
        } else {
            c.awaitRoute(c.topic);
            want.addAll(numbered("backlog " + (turn - 1), 9));
            want.addAll(List.of("retry " + (turn - 1), inherited));
        }
        equal("queues", c.producer().fetchPublishMessageQueues(c.topic).size(), QUEUES);

        var listener = new Transactions.Listener(body -> body.equals(inherited) ? COMMIT_MESSAGE : UNKNOW);
        var producer = c.transactional(listener);
        producer.sendMessageInTransaction(c.message("committed " + turn), COMMIT_MESSAGE);
        producer.sendMessageInTransaction(c.message("rolled back " + turn), ROLLBACK_MESSAGE);
        producer.sendMessageInTransaction(c.message(open), UNKNOW);
        listener.awaitQuestionsAbout(open);

        // As late as can be, so that it still waits when the broker has stopped.
        c.send(List.of(retry), 1);
        Member member = c.member(c.group, "*");
        member.retryLevel = turn;
        member.start(m -> !body(m).equals(retry)).await(want);
        // A slow machine can let a broker ask about this turn's before their ends arrive.
        Set<String> earlier = Set.copyOf(listener.asked.stream().filter(body -> !body.endsWith(" " + turn)).toList());
        equal("earlier transactions asked about", earlier, turn == 1 ? Set.of() : Set.of(inherited));
        c.awaitRoute("%RETRY%" + c.group);
        c.stopAtEnd(member, c.queue(0), c.queue(1), c.queue(2), Clients.queue("%RETRY%" + c.group, 0));
        equal("consumed", sorted(bodies(member.seen)), sorted(want));
        c.send(numbered("backlog " + turn, 9), QUEUES);
    }
}
