package silo.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** Makes one scenario's clients, each with connections of its own, and shuts them down. */
@SuppressWarnings("deprecation") // the pull consumer, which is still widely used
final class Clients implements AutoCloseable {
    private static final String TEMPLATE = "TBW102";
    private static final AtomicInteger INSTANCES = new AtomicInteger();

    /** Both are named after the scenario, up to a dot: the steps of one story share them. */
    final String topic, group;

    private final String nameServer;
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();
    private RPCHook signer;
    private boolean tls;
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer reader;

    Clients(String scenario, String nameServer) {
        this.topic = scenario.split("\\.")[0];
        this.group = topic + "-group";
        this.nameServer = nameServer;
    }

    /** Applies to the clients that are made from now on. */
    void signAs(String accessKey, String secretKey) {
        signer = new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
        producer = null;
        reader = null;
    }

    /** Applies to the clients that are made from now on. */
    void useTls() {
        tls = true;
        producer = null;
        reader = null;
    }

    <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(nameServer);
        client.setClientIP("127.0.0.1");
        client.setInstanceName("client" + INSTANCES.incrementAndGet());
        client.setUseTLS(tls);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
        client.setMqClientApiTimeout(Check.PATIENCE_MILLIS);
        return client;
    }

    private <T extends DefaultMQProducer> T start(T p) throws Exception {
        configure(p).setSendMsgTimeout(Check.PATIENCE_MILLIS);
        p.setRetryTimesWhenSendFailed(0);
        p.setRetryTimesWhenSendAsyncFailed(0);
        p.start();
        shutdowns.push(p::shutdown);
        return p;
    }

    DefaultMQProducer producer() throws Exception {
        if (producer == null) {
            producer = start(new DefaultMQProducer(topic + "-producers", signer));
        }
        return producer;
    }

    /** Returns another producer, with connections of its own. */
    DefaultMQProducer requester() throws Exception {
        return start(new DefaultMQProducer(topic + "-requesters", signer));
    }

    /** Returns a producer that the broker knows of, and so can ask. */
    TransactionMQProducer transactional(TransactionListener listener) throws Exception {
        var p = new TransactionMQProducer(topic + "-transactions", signer);
        p.setTransactionListener(listener);
        awaitRoute(instance(start(p)), topic);
        return p;
    }

    static MQClientInstance instance(DefaultMQProducer p) {
        return p.getDefaultMQProducerImpl().getmQClientFactory();
    }

    /** Returns a consumer that has subscribed, and is not started. */
    Member member(String group, String tags) throws Exception {
        var c = configure(new DefaultMQPushConsumer(group, signer, new AllocateMessageQueueAveragely()));
        c.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        c.setConsumeThreadMin(2);
        c.setAwaitTerminationMillisWhenShutdown(Check.PATIENCE_MILLIS);
        c.subscribe(topic, tags);
        shutdowns.push(c::shutdown);
        return new Member(c);
    }

    /** Returns a consumer that is not started. */
    DefaultLitePullConsumer litePull() {
        var c = configure(new DefaultLitePullConsumer(group, signer));
        c.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        c.setAutoCommit(false);
        shutdowns.push(c::shutdown);
        return c;
    }

    DefaultMQPullConsumer reader() throws Exception {
        if (reader == null) {
            reader = configure(new DefaultMQPullConsumer(topic + "-readers", signer));
            reader.start();
            shutdowns.push(reader::shutdown);
        }
        return reader;
    }

    void createTopic(int queues) throws Exception {
        awaitRoute(TEMPLATE);
        producer().getDefaultMQProducerImpl().createTopic(TEMPLATE, topic, queues);
        awaitRoute(topic);
    }

    void awaitRoute(String topic) throws Exception {
        awaitRoute(instance(producer()), topic);
    }

    static void awaitRoute(MQClientInstance client, String topic) throws Exception {
        Check.eventually("a route to " + topic, () -> {
            client.updateTopicRouteInfoFromNameServer(topic);
            return client.getAnExistTopicRouteData(topic) != null;
        }, true);
    }

    MessageQueue queue(int id) {
        return queue(topic, id);
    }

    static MessageQueue queue(String topic, int id) {
        return new MessageQueue(topic, "broker-a", id);
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    SendResult send(Message m, int queue) throws Exception {
        SendResult result = producer().send(m, queue(queue));
        Check.equal("status", result.getSendStatus(), SendStatus.SEND_OK);
        return result;
    }

    /** Deals the bodies out to the first queues, in turn. */
    void send(List<String> bodies, int queues) throws Exception {
        for (int i = 0; i < bodies.size(); i++) {
            send(message(bodies.get(i)), i % queues);
        }
    }

    /** Returns all that a queue holds now. */
    List<MessageExt> read(MessageQueue queue) throws Exception {
        List<MessageExt> all = new ArrayList<>();
        for (PullResult r; (r = reader().pull(queue, "*", all.size(), 32)).getPullStatus() == PullStatus.FOUND; ) {
            all.addAll(r.getMsgFoundList());
        }
        return all;
    }

    /** Waits until a queue holds just these bodies. */
    List<MessageExt> awaitQueue(MessageQueue queue, List<String> want) throws Exception {
        Check.eventually("the messages of " + queue, () -> bodies(read(queue)), want);
        return read(queue);
    }

    /** Asks the broker for the group's offset, without joining the group. */
    long committed(MessageQueue queue) throws Exception {
        return new RemoteBrokerOffsetStore(instance(producer()), group).readOffset(queue, ReadOffsetType.READ_FROM_STORE);
    }

    /** Stops a member, once the broker has heard that it is at the end of the queues. */
    void stopAtEnd(Member member, MessageQueue... queues) throws Exception {
        for (MessageQueue queue : queues) {
            Check.eventually("the group's offset in " + queue, () -> {
                member.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
                return committed(queue);
            }, producer().maxOffset(queue));
        }
        member.consumer.shutdown();
    }

    static String body(Message m) {
        return new String(m.getBody(), UTF_8);
    }

    static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Clients::body).toList();
    }

    /** Returns bodies that sort in the order of their numbers. */
    static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(i -> "%s-%03d".formatted(prefix, i)).toList();
    }

    static List<String> sorted(Collection<String> bodies) {
        return bodies.stream().sorted().toList();
    }

    @Override
    public void close() {
        shutdowns.forEach(Runnable::run);
    }
}
