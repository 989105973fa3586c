package silo.grpc;

import static silo.grpc.Clients.PROVIDER;
import static silo.grpc.Clients.bodies;
import static silo.grpc.Clients.consume;
import static silo.grpc.Clients.refused;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.client.java.route.Endpoints;
import silo.client.Check;

/** The ways to reach a server, and who is let in. */
final class Connecting {
    static final Map<String, Driver.Scenario> ALL = Map.of(
        "defaults", Connecting::defaults,
        "plainText", Connecting::plainText,
        "tlsRequired", Connecting::tlsRequired,
        "aclAllowed", Connecting::aclAllowed,
        "aclDenied", Connecting::aclDenied);

    private static final int UNAUTHORIZED = 40100;

    private Connecting() {}

    /** Neither the topic nor the group exists, and the client has only its endpoint. */
    private static void defaults(Clients c) throws Exception {
        c.config = ClientConfiguration.newBuilder().setEndpoints(c.server.endpoint());
        exchange(c);
    }

    private static void plainText(Clients c) throws Exception {
        c.create("NORMAL", 4);
        c.config.enableSsl(false);
        exchange(c);
    }

    private static void tlsRequired(Clients c) throws Exception {
        exchange(c);
        c.config.enableSsl(false).setMaxStartupAttempts(1);
        Check.refused("TLS", c::producer);
    }

    /** Sends to each kind of consumer. The routes must keep the client at the endpoint that it was given. */
    private static void exchange(Clients c) throws Exception {
        var endpoint = new Endpoints(c.server.endpoint());
        SendReceipt receipt = c.producer().send(c.message("hello").build());
        Check.equal("where the message was sent", ((SendReceiptImpl) receipt).getEndpoints(), endpoint);

        List<MessageView> got = consume(c.simple(), 1);
        Check.equal("bodies", bodies(got), List.of("hello"));
        Check.equal("where the message came from", ((MessageViewImpl) got.get(0)).getEndpoints(), endpoint);

        c.producer().send(c.message("again").build());
        var inbox = new Inbox();
        c.push(inbox);
        inbox.await(List.of("again"));
        Check.equal("where the push came from", ((MessageViewImpl) inbox.deliveries().get(0).message()).getEndpoints(), endpoint);
    }

    private static void aclAllowed(Clients c) throws Exception {
        signAs(c, "worker", "worker-secret");
        exchange(c);
    }

    private static void aclDenied(Clients c) throws Exception {
        c.config.setMaxStartupAttempts(1);
        refused(UNAUTHORIZED, () -> sendOne(c));
        signAs(c, "nobody", "admin-secret");
        refused(UNAUTHORIZED, () -> sendOne(c));
        signAs(c, "admin", "wrong-secret");
        refused(UNAUTHORIZED, () -> sendOne(c));
        signAs(c, "worker", "worker-secret");
        refused(UNAUTHORIZED, () -> sendOne(c));

        signAs(c, "admin", "admin-secret");
        c.producer().send(c.message("allowed").build());
        signAs(c, "reader", "reader-secret");
        Check.equal("bodies", bodies(consume(c.simple(), 1)), List.of("allowed"));

        // The reader gets the route, but may neither send nor use another group. The client does not show the status
        // that refuses its settings: its start just times out.
        c.config.setRequestTimeout(Clients.POLL);
        Check.refused("Task was cancelled", c::producer);
        Check.refused("Task was cancelled", () -> c.simple("other-group", FilterExpression.SUB_ALL));
    }

    /** The producer names no topic at its start, so that it is the send which fails. */
    private static void sendOne(Clients c) throws Exception {
        Producer producer = c.closeLater(PROVIDER.newProducerBuilder().setClientConfiguration(c.config.build()).build());
        producer.send(c.message("denied").build());
    }

    private static void signAs(Clients c, String accessKey, String secretKey) {
        c.config.setCredentialProvider(new StaticSessionCredentialsProvider(accessKey, secretKey));
    }
}
