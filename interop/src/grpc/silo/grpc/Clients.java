package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import silo.client.Check;

/** Makes one scenario's clients, each with a connection of its own, and closes them. */
final class Clients implements AutoCloseable {
    static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    /** The shortest times that the protocol allows. */
    static final Duration POLL = Duration.ofSeconds(5), BRIEFLY = Duration.ofSeconds(10);
    /** An invisible time that outlasts any scenario. */
    static final Duration LONG = Duration.ofMinutes(10);

    final String topic, group;
    final Server server;
    /** Applies to the clients that are made from now on. */
    ClientConfigurationBuilder config;

    private final List<Closeable> open = new ArrayList<>();

    Clients(String topic, Server server) {
        this.topic = topic;
        this.group = topic + "-group";
        this.server = server;
        this.config = ClientConfiguration.newBuilder().setEndpoints(server.endpoint()).setRequestTimeout(Duration.ofMillis(Check.PATIENCE_MILLIS));
    }

    Classic classic() {
        return Classic.of(server);
    }

    /** Creates the topic and the group. */
    void create(String type, int queues, Consumer<SubscriptionGroupConfig> groupSettings) throws Exception {
        classic().createGroup(group, groupSettings);
        classic().createTopic(topic, type, queues);
    }

    void create(String type, int queues) throws Exception {
        create(type, queues, settings -> {});
    }

    Producer producer() throws ClientException {
        return producer(null);
    }

    /** It tries each send once, so that no failure is hidden. The checker may be null. */
    Producer producer(TransactionChecker checker) throws ClientException {
        var builder = PROVIDER.newProducerBuilder().setClientConfiguration(config.build()).setTopics(topic).setMaxAttempts(1);
        if (checker != null) {
            builder.setTransactionChecker(checker);
        }
        return closeLater(builder.build());
    }

    SimpleConsumer simple() throws ClientException {
        return simple(group, FilterExpression.SUB_ALL);
    }

    SimpleConsumer simple(String group, FilterExpression filter) throws ClientException {
        return closeLater(PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(config.build()).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, filter)).setAwaitDuration(POLL).build());
    }

    PushConsumer push(MessageListener listener) throws ClientException {
        return push(group, FilterExpression.SUB_ALL, listener);
    }

    PushConsumer push(String group, FilterExpression filter, MessageListener listener) throws ClientException {
        return closeLater(PROVIDER.newPushConsumerBuilder().setClientConfiguration(config.build()).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, filter)).setConsumptionThreadCount(4).setMessageListener(listener).build());
    }

    Stub stub() {
        return closeLater(new Stub(server.endpoint(), topic));
    }

    <T extends Closeable> T closeLater(T client) {
        open.add(client);
        return client;
    }

    /** Lets the clients that were made so far outlive the scenario. */
    void leaveOpen() {
        open.clear();
    }

    MessageBuilder message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    void send(Producer producer, List<String> bodies) throws ClientException {
        for (String body : bodies) {
            producer.send(message(body).build());
        }
    }

    /** Receives so many messages, and acknowledges none. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws ClientException {
        List<MessageView> all = new ArrayList<>();
        for (var watch = new Stopwatch(); all.size() < count && watch.millis() < Check.PATIENCE_MILLIS; ) {
            all.addAll(consumer.receive(Math.min(32, count - all.size()), invisible));
        }
        Check.equal("the number of messages", all.size(), count);
        return all;
    }

    /** Receives so many messages, and acknowledges each before it asks for more. */
    static List<MessageView> consume(SimpleConsumer consumer, int count) throws ClientException {
        List<MessageView> all = new ArrayList<>();
        for (var watch = new Stopwatch(); all.size() < count && watch.millis() < Check.PATIENCE_MILLIS; ) {
            for (MessageView m : consumer.receive(32, LONG)) {
                consumer.ack(m);
                all.add(m);
            }
        }
        Check.equal("the number of messages", all.size(), count);
        return all;
    }

    /** Polls until the stopwatch shows that time, and at least once. */
    static void receiveNothing(SimpleConsumer consumer, Stopwatch watch, Duration until) throws ClientException {
        do {
            Check.equal("unexpected messages", bodies(consumer.receive(32, LONG)), List.of());
        } while (watch.millis() < until.toMillis());
    }

    static void receiveNothing(SimpleConsumer consumer) throws ClientException {
        receiveNothing(consumer, new Stopwatch(), Duration.ZERO);
    }

    /** Wants a refusal with one of the protocol's status codes. */
    static void refused(int code, Check.Action action) {
        Check.refused("response-code=" + code, action);
    }

    static byte[] bytes(MessageView m) {
        var buffer = m.getBody();
        byte[] body = new byte[buffer.remaining()];
        buffer.get(body);
        return body;
    }

    static String body(MessageView m) {
        return new String(bytes(m), UTF_8);
    }

    static List<String> bodies(Collection<MessageView> messages) {
        return messages.stream().map(Clients::body).toList();
    }

    static List<String> sorted(Collection<MessageView> messages) {
        return messages.stream().map(Clients::body).sorted().toList();
    }

    /** Returns bodies that sort in the order of their numbers. */
    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> "%s-%03d".formatted(prefix, i)).toList();
    }

    /** Does not wait: a push consumer closes only when its poll has ended. */
    @Override
    public void close() {
        for (Closeable client : open) {
            new Thread(() -> {
                try {
                    client.close();
                } catch (IOException e) {
                    e.printStackTrace();
                }
            }).start();
        }
    }
}
