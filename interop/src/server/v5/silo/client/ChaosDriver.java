package silo.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Sends and consumes while brokers fail, and prints each outcome as a line of JSON. The first
 * argument is the topic. Each further one is the name servers of one client: a producer, and a
 * consumer with a group of its own. A line of input stops the sends, and its end stops the JVM.
 */
public final class ChaosDriver {
    record Event(String kind, int client, long serial, long sentMillis, int queue, long offset) {}

    private static final int MAX_UNANSWERED = 4096;
    /** It outlasts a fault, so that a late SEND_OK from a deposed master is seen. */
    private static final int ASYNC_TIMEOUT_MILLIS = 15_000;
    /** The first consumer stays this far behind, so that a fault finds it with messages pulled and not yet consumed. */
    private static final int BACKLOG_MILLIS = 3000;

    private static final PrintStream EVENTS = System.out;
    private static final Gson GSON = new Gson();
    private static final AtomicLong SERIALS = new AtomicLong();
    private static final Semaphore UNANSWERED = new Semaphore(MAX_UNANSWERED);
    private static volatile boolean sending = true;

    private final int client;
    private final String topic, nameServers;

    private ChaosDriver(int client, String topic, String nameServers) {
        this.client = client;
        this.topic = topic;
        this.nameServers = nameServers;
    }

    public static void main(String[] args) {
        System.setOut(System.err);
        try {
            List<Thread> senders = new ArrayList<>();
            for (int i = 1; i < args.length; i++) {
                var driver = new ChaosDriver(i - 1, args[0], args[i]);
                driver.startConsumer();
                senders.add(driver.startProducer());
            }
            var input = new BufferedReader(new InputStreamReader(System.in));
            while (input.readLine() != null) {
                sending = false;
                for (Thread sender : senders) {
                    sender.join();
                }
                // The client can miss the end of a connection, and then has no outcome for its sends until they time out.
                UNANSWERED.tryAcquire(MAX_UNANSWERED, BACKLOG_MILLIS, TimeUnit.MILLISECONDS);
                print(new Event("stopped", 0, 0, 0, 0, 0));
            }
        } catch (Throwable e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    /** A client would otherwise use the old master for up to 30 seconds. */
    private void configure(ClientConfig config, String role) {
        config.setNamesrvAddr(nameServers);
        config.setInstanceName(role + client);
        config.setPollNameServerInterval(100);
        config.setMqClientApiTimeout(Check.PATIENCE_MILLIS);
    }

    /** A dead server must not hold up the polls for long. A cold JVM could not start a client with so short a timeout. */
    private static void shortenTimeout(MQClientInstance started) {
        started.getClientConfig().setMqClientApiTimeout(500);
    }

    @SuppressWarnings("deprecation") // the only way to the consumer's instance
    private void startConsumer() throws Exception {
        var consumer = new DefaultMQPushConsumer("consumers" + client);
        configure(consumer, "consumer");
        consumer.setHeartbeatBrokerInterval(1000);
        consumer.setPullTimeDelayMillsWhenException(100);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt m : messages) {
                if (client == 0) {
                    sleep(m.getBornTimestamp() + BACKLOG_MILLIS - System.currentTimeMillis());
                }
                print(new Event("read", client, serialOf(m), m.getBornTimestamp(), m.getQueueId(), m.getQueueOffset()));
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        shortenTimeout(consumer.getDefaultMQPushConsumerImpl().getmQClientFactory());
    }

    /** The first client sends one message after the other. The others keep a pace, whatever is unanswered. */
    private Thread startProducer() throws Exception {
        var producer = new DefaultMQProducer("producers" + client);
        configure(producer, "producer");
        producer.start();
        shortenTimeout(Clients.instance(producer));
        var sender = new Thread(() -> {
            while (sending) {
                UNANSWERED.acquireUninterruptibly();
                send(producer, client == 0);
                sleep(client == 0 ? 3 : 25);
            }
        });
        sender.start();
        return sender;
    }

    private void send(DefaultMQProducer producer, boolean sync) {
        long serial = SERIALS.getAndIncrement(), sentMillis = System.currentTimeMillis();
        var outcome = new SendCallback() {
            @Override
            public void onSuccess(SendResult r) {
                String kind = r.getSendStatus() == SendStatus.SEND_OK ? "acknowledged" : "failed";
                print(new Event(kind, client, serial, sentMillis, r.getMessageQueue().getQueueId(), r.getQueueOffset()));
                UNANSWERED.release();
            }

            @Override
            public void onException(Throwable e) {
                print(new Event("failed", client, serial, sentMillis, 0, 0));
                UNANSWERED.release();
            }
        };
        var message = new Message(topic, bodyOf(serial));
        try {
            if (sync) {
                outcome.onSuccess(producer.send(message, 1000));
            } else {
                producer.send(message, outcome, ASYNC_TIMEOUT_MILLIS);
            }
        } catch (Exception e) {
            outcome.onException(e);
        }
    }

    /** Some bodies take several packets, and none is large enough to be compressed. */
    private static byte[] bodyOf(long serial) {
        return (serial + " ").repeat(serial % 16 == 0 ? 400 : 1 + (int) (serial % 16)).getBytes(UTF_8);
    }

    /** Returns -1 for a body that nobody has sent. */
    private static long serialOf(MessageExt m) {
        try {
            long serial = Long.parseLong(Clients.body(m).split(" ", 2)[0]);
            return Arrays.equals(m.getBody(), bodyOf(serial)) ? serial : -1;
        } catch (IllegalArgumentException e) {
            return -1;
        }
    }

    private static void sleep(long millis) {
        try {
            Thread.sleep(Math.max(0, millis));
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    private static void print(Event event) {
        EVENTS.println(GSON.toJson(event));
    }
}
