package silo.client;

import static silo.client.Check.equal;
import static silo.client.Check.eventually;
import static silo.client.Clients.bodies;
import static silo.client.Clients.numbered;
import static silo.client.Clients.sorted;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;

/** Pull and lite pull consumers. */
@SuppressWarnings("deprecation") // the pull consumer, and commitSync, which both releases have
final class Pulling {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "pull", Pulling::pull, "longPolling", Pulling::longPolling, "litePull", Pulling::litePull, "liteSeek", Pulling::liteSeek);

    private Pulling() {}

    private static void pull(Clients c) throws Exception {
        c.createTopic(2);
        c.send(numbered("m", 5), 1);
        c.awaitQueue(c.queue(0), numbered("m", 5));
        var reader = c.reader();
        PullResult some = reader.pull(c.queue(0), "*", 1, 2);
        expect(some, PullStatus.FOUND, 3);
        equal("bodies", bodies(some.getMsgFoundList()), List.of("m-001", "m-002"));
        equal("range", List.of(some.getMinOffset(), some.getMaxOffset()), List.of(0L, 5L));
        expect(reader.pull(c.queue(0), "*", 5, 2), PullStatus.NO_NEW_MSG, 5);
        expect(reader.pull(c.queue(0), "*", 9, 2), PullStatus.OFFSET_ILLEGAL, 5);
        expect(reader.pull(c.queue(0), "absent", 0, 2), PullStatus.NO_MATCHED_MSG, 5);
        expect(reader.pull(c.queue(1), "*", 0, 2), PullStatus.NO_NEW_MSG, 0);

        for (long offset : new long[] {4, 2}) {
            reader.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(c.queue(0), offset, false);
            equal("stored offset", reader.fetchConsumeOffset(c.queue(0), true), offset);
        }
    }

    private static void expect(PullResult r, PullStatus status, long next) {
        equal("status and next offset", List.of(r.getPullStatus(), r.getNextBeginOffset()), List.of(status, next));
    }

    private static void longPolling(Clients c) throws Exception {
        c.createTopic(1);
        var reader = c.reader();
        reader.setBrokerSuspendMaxTimeMillis(500);
        long began = System.nanoTime();
        expect(reader.pullBlockIfNotFound(c.queue(0), "*", 0, 32), PullStatus.NO_NEW_MSG, 0);
        Check.that(System.nanoTime() - began >= 500_000_000, "an empty pull is held for its time");

        // The client gives up first, so only the message can end this pull well.
        reader.setBrokerSuspendMaxTimeMillis(2L * Check.PATIENCE_MILLIS);
        reader.setConsumerTimeoutMillisWhenSuspend(Check.PATIENCE_MILLIS);
        var parked = new FutureTask<>(() -> reader.pullBlockIfNotFound(c.queue(0), "wanted", 0, 32));
        new Thread(parked).start();
        Thread.sleep(300);
        Check.that(!parked.isDone(), "the pull is held");
        Message m = c.message("wake up");
        m.setTags("wanted");
        c.send(m, 0);
        equal("bodies", bodies(parked.get().getMsgFoundList()), List.of("wake up"));
    }

    private static void litePull(Clients c) throws Exception {
        c.createTopic(2);
        long end = 0;
        for (String round : List.of("first", "second")) {
            c.send(numbered(round, 10), 2);
            var consumer = c.litePull();
            consumer.subscribe(c.topic, "*");
            consumer.start();
            poll(consumer, numbered(round, 10));
            consumer.commitSync();
            consumer.shutdown();
            end += 5;
            eventually("offsets", () -> List.of(c.committed(c.queue(0)), c.committed(c.queue(1))), List.of(end, end));
        }
    }

    private static void liteSeek(Clients c) throws Exception {
        c.createTopic(1);
        c.send(numbered("m", 10), 1);
        var consumer = c.litePull();
        consumer.start();
        consumer.assign(List.of(c.queue(0)));
        poll(consumer, numbered("m", 10));
        // A seek interrupts the consumer's next pull. If that pull has not been sent yet, the client
        // can use up the new offset or close its own connection, and then goes on from the old offset.
        eventually("a pull that waits for its answer", () -> hasPendingPull(consumer), true);
        consumer.seek(c.queue(0), 7);
        poll(consumer, numbered("m", 10).subList(7, 10));
    }

    /** Looks at the consumer's threads, since the client has no method that tells. */
    private static boolean hasPendingPull(DefaultLitePullConsumer consumer) {
        return Thread.getAllStackTraces().entrySet().stream().anyMatch(thread ->
            thread.getKey().getName().startsWith("PullMsgThread-" + consumer.getConsumerGroup())
                && Arrays.stream(thread.getValue()).anyMatch(frame -> frame.getMethodName().equals("invokeSyncImpl"))
                && thread.getKey().getState() == Thread.State.TIMED_WAITING);
    }

    static void poll(DefaultLitePullConsumer consumer, List<String> want) throws Exception {
        List<String> got = new ArrayList<>();
        eventually("polled", () -> {
            got.addAll(bodies(consumer.poll(100)));
            return sorted(got);
        }, want);
    }
}
