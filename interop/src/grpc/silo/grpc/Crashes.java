package silo.grpc;

import static silo.grpc.Clients.LONG;
import static silo.grpc.Clients.body;
import static silo.grpc.Clients.consume;
import static silo.grpc.Clients.numbered;
import static silo.grpc.Clients.receive;
import static silo.grpc.Clients.receiveNothing;
import static silo.grpc.Clients.sorted;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import silo.client.Check;

/** Stories in two steps, between which the test kills a consumer or the server. */
final class Crashes {
    static final Map<String, Driver.Scenario> ALL = Map.of(
        "killedConsumer.before", Crashes::hold,
        "killedConsumer.after", Crashes::takeOver,
        "killedServer.before", c -> running = new Running(c),
        "killedServer.after", c -> Crashes.running.resume(c));

    /** What "within seconds" means on a loaded machine. It is far less than a lease or the client's period for settings. */
    static final Duration SECONDS = Duration.ofSeconds(15);

    private static volatile Running running;

    private Crashes() {}

    private static void hold(Clients c) throws Exception {
        c.create("NORMAL", 2);
        c.send(c.producer(), numbered("m", 3));
        var inbox = new Inbox(d -> new CompletableFuture<Boolean>().join());
        c.push(inbox);
        inbox.await(numbered("m", 3));
        c.leaveOpen();
    }

    private static void takeOver(Clients c) throws Exception {
        SimpleConsumer consumer = c.simple();
        var watch = new Stopwatch();
        Check.equal("bodies", sorted(consume(consumer, 3)), numbered("m", 3));
        watch.wantAtMost(SECONDS, "the hand-over");
    }

    /** The clients that run through the server's crash. */
    private static final class Running {
        private final AtomicBoolean restarted = new AtomicBoolean();
        private final Inbox inbox = new Inbox();
        private final Producer producer;
        private final SimpleConsumer simple;
        private final MessageView held;

        Running(Clients c) throws Exception {
            c.create("NORMAL", 2);
            c.classic().createGroup(c.group + "-push", group -> {});
            c.classic().createTopic(c.topic + "-transactions", "TRANSACTION", 1);
            producer = c.producer();
            simple = c.simple();
            c.send(producer, List.of("acked"));
            consume(simple, 1);
            c.send(producer, List.of("held"));
            held = receive(simple, 1, LONG).get(0);
            c.push(c.group + "-push", new FilterExpression("push"), inbox);
            producer.send(c.message("before").setTag("push").build());
            inbox.await(List.of("before"));
            consume(simple, 1);

            var transactions = new Clients(c.topic + "-transactions", c.server);
            Producer undecided = transactions.producer(m -> restarted.get() ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN);
            undecided.send(transactions.message("open").build(), undecided.beginTransaction());
            c.leaveOpen();
        }

        void resume(Clients c) throws Exception {
            restarted.set(true);
            var watch = new Stopwatch();
            // A client fails at once until its next try to connect.
            untilConnected(() -> producer.send(c.message("after").setTag("push").build()));
            untilConnected(() -> simple.ack(held));
            Check.equal("body", body(consume(simple, 1).get(0)), "after");
            Check.eventually("the push consumer has the new message", () -> inbox.bodies().contains("after"), true);
            c.classic().await(c.topic + "-transactions", 1);
            watch.wantAtMost(SECONDS, "resuming");
            receiveNothing(simple);
        }

        /** Any answer of the server but success is a failure. */
        private static void untilConnected(Check.Action action) throws Exception {
            Check.eventually("the client has connected", () -> {
                try {
                    action.run();
                    return true;
                } catch (ClientException | RuntimeException e) {
                    if (!e.toString().contains("UNAVAILABLE")) {
                        throw e;
                    }
                    return false;
                }
            }, true);
        }
    }
}
