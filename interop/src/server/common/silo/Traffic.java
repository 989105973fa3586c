package silo;

import com.google.gson.Gson;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Sends to one topic in the background while its master changes, and remembers what was acknowledged. */
final class Traffic {
    /** A delayed message has no queue offset yet. */
    record Receipt(String key, long queueOffset, boolean delayed) {}

    record Report(List<Receipt> acknowledged, boolean busy, String lastFailure, List<String> consumed) {}

    private static final int BODY_BYTES = 2000;
    private static final int ROUTE_POLL_MILLIS = 200;

    private final String topic;
    private final DefaultMQProducer producer;
    private final DefaultMQPushConsumer consumer;
    private final List<Receipt> acknowledged = new ArrayList<>();
    private final List<String> consumed = new ArrayList<>();
    private Thread sender = new Thread();
    private volatile boolean halted;
    private volatile String lastFailure = "";
    private int tries;

    Traffic(String namesrv, String topic) throws Exception {
        this.topic = topic;
        producer = new DefaultMQProducer(topic + "-senders");
        consumer = new DefaultMQPushConsumer(topic + "-readers");
        for (var client : List.of(producer, consumer)) {
            client.setNamesrvAddr(namesrv);
            client.setInstanceName(topic);
            client.setPollNameServerInterval(ROUTE_POLL_MILLIS);
        }
        // Each try gets a key of its own, so a key that is stored twice is a broker's fault.
        producer.setRetryTimesWhenSendFailed(0);
        producer.start();
    }

    /** Returns at once. The sending ends when that many messages are acknowledged, or at {@link #halt}. */
    void produce(int count, int delayLevel) {
        halted = false;
        sender = new Thread(() -> {
            try {
                for (int left = count; left > 0 && !halted; ) {
                    boolean sent = send(delayLevel);
                    left -= sent ? 1 : 0;
                    Thread.sleep(sent ? 10 : 50);
                }
            } catch (InterruptedException e) {
                lastFailure = e.toString();
            }
        });
        sender.start();
    }

    void halt() {
        halted = true;
    }

    private boolean send(int delayLevel) {
        var message = new Message(topic, "", "m" + tries++, new byte[BODY_BYTES]);
        if (delayLevel > 0) {
            message.setDelayTimeLevel(delayLevel);
        }
        try {
            SendResult result = producer.send(message);
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                lastFailure = result.toString();
                return false;
            }
            synchronized (this) {
                return acknowledged.add(new Receipt(message.getKeys(), result.getQueueOffset(), delayLevel > 0));
            }
        } catch (Exception e) {
            lastFailure = e + ": " + e.getCause();
            return false;
        }
    }

    /** Starts a push consumer at the topic's first message. */
    void consume() throws Exception {
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            synchronized (this) {
                messages.forEach(m -> consumed.add(m.getKeys()));
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    synchronized String report() {
        return new Gson().toJson(new Report(acknowledged, sender.isAlive(), lastFailure, consumed));
    }

    void close() {
        halt();
        consumer.shutdown();
        producer.shutdown();
    }
}
