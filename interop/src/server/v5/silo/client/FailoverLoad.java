package silo.client;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/**
 * Loads a replicated group for the benchmark until its input ends, and goes on when sends fail.
 * The arguments are a name server, a topic, the number of senders, each one's pause between sends
 * in milliseconds, and the number of consumers. Each line of input asks for one count so far.
 */
public final class FailoverLoad {
    record Request(String op) {}

    private static final int BODY_BYTES = 1024, BATCH = 32, PAUSE_AFTER_FAILURE_MILLIS = 10;
    private static final LongAdder ACKNOWLEDGED = new LongAdder(), FAILED = new LongAdder(), READ = new LongAdder();

    private FailoverLoad() {}

    public static void main(String[] args) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        var gson = new Gson();
        try {
            var clients = new Clients(args[1], args[0]);
            for (int i = Integer.parseInt(args[4]); i > 0; i--) {
                consume(clients);
            }
            DefaultMQProducer producer = clients.configure(new DefaultMQProducer(clients.topic + "-producers"));
            producer.start();
            int pauseMillis = Integer.parseInt(args[3]);
            for (int i = Integer.parseInt(args[2]); i > 0; i--) {
                new Thread(() -> send(producer, clients.topic, pauseMillis)).start();
            }
            var counts = Map.of("acknowledged", ACKNOWLEDGED, "failed", FAILED, "read", READ);
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                replies.println(gson.toJson(Map.of("messages", counts.get(gson.fromJson(line, Request.class).op).sum())));
            }
        } catch (Throwable e) {
            replies.println(gson.toJson(Map.of("error", e.toString())));
        }
        Runtime.getRuntime().halt(0);
    }

    private static void consume(Clients clients) throws Exception {
        var consumer = clients.configure(new DefaultMQPushConsumer(clients.group));
        consumer.setConsumeThreadMin(2);
        consumer.setConsumeMessageBatchMaxSize(BATCH);
        consumer.subscribe(clients.topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            READ.add(messages.size());
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    private static void send(DefaultMQProducer producer, String topic, int pauseMillis) {
        byte[] body = new byte[BODY_BYTES];
        new Random(1).nextBytes(body);
        while (true) {
            boolean acknowledged;
            try {
                acknowledged = producer.send(new Message(topic, body)).getSendStatus() == SendStatus.SEND_OK;
            } catch (Exception e) {
                acknowledged = false;
            }
            (acknowledged ? ACKNOWLEDGED : FAILED).increment();
            if (pauseMillis > 0 || !acknowledged) {
                try {
                    Thread.sleep(Math.max(pauseMillis, PAUSE_AFTER_FAILURE_MILLIS));
                } catch (InterruptedException e) {
                    return;
                }
            }
        }
    }
}
