package silo.grpc;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.message.MessageView;
import silo.client.Check;

/** A push consumer's listener, which records each delivery. */
final class Inbox implements MessageListener {
    /** It copies the attempt, which a FIFO consumer raises in place. */
    record Delivery(MessageView message, String body, int attempt, long millis) {}

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private final Stopwatch watch = new Stopwatch();
    private final Predicate<Delivery> succeeds;

    Inbox() {
        this(delivery -> true);
    }

    Inbox(Predicate<Delivery> succeeds) {
        this.succeeds = succeeds;
    }

    @Override
    public ConsumeResult consume(MessageView m) {
        var delivery = new Delivery(m, Clients.body(m), m.getDeliveryAttempt(), watch.millis());
        deliveries.add(delivery);
        return succeeds.test(delivery) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    List<String> bodies() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    /** Returns each delivery as BODY#ATTEMPT. */
    List<String> attempts() {
        return deliveries.stream().map(d -> d.body + "#" + d.attempt).toList();
    }

    /** Waits for just these bodies, in any order. */
    void await(List<String> want) throws Exception {
        Check.eventually("the bodies", () -> bodies().stream().sorted().toList(), want.stream().sorted().toList());
    }

    /** Waits for just these deliveries, in this order. */
    void awaitAttempts(String... want) throws Exception {
        Check.eventually("the deliveries", this::attempts, List.of(want));
    }
}
