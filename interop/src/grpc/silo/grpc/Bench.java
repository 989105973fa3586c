package silo.grpc;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import silo.client.Check;

/**
 * Loads one server for the benchmark. The arguments are its endpoint and a topic, whose group has the same name and
 * "-group". Each line of input is a JSON request, and is answered by {} or {"error": "..."}.
 */
public final class Bench {
    record Load(String tag, int first, int messages, int writers, int bodyBytes) {}

    record Request(String op, Load load) {}

    private static final int BATCH = 32;
    /** RocketMQ settles an acknowledgement only when this time is over. The shortest keeps that work within the run. */
    private static final Duration INVISIBLE = Clients.BRIEFLY;
    private static final String KEY = "key-";

    private final Clients clients;
    private final Producer producer;
    private final SimpleConsumer consumer;
    private final BitSet received = new BitSet();

    private Bench(String endpoint, String topic) throws Exception {
        clients = new Clients(topic, new Server(endpoint, null, null));
        producer = clients.producer();
        consumer = clients.simple();
    }

    public static void main(String[] args) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        var gson = new Gson();
        try {
            var bench = new Bench(args[0], args[1]);
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; replies.println("{}")) {
                bench.run(gson.fromJson(line, Request.class));
            }
        } catch (Throwable e) {
            replies.println(gson.toJson(Map.of("error", e.toString())));
        }
        Runtime.getRuntime().halt(0);
    }

    private void run(Request r) throws Exception {
        List<Callable<Void>> workers = new ArrayList<>();
        int share = r.load.messages / r.load.writers;
        for (int w = 0; w < r.load.writers; w++) {
            int first = r.load.first + w * share;
            workers.add(switch (r.op) {
                case "send" -> () -> send(r.load, first, share);
                case "receive" -> () -> receive(r.load, share);
                default -> throw new IllegalArgumentException("unknown op " + r.op);
            });
        }
        ExecutorService pool = Executors.newFixedThreadPool(workers.size());
        try {
            for (Future<Void> worker : pool.invokeAll(workers)) {
                worker.get();
            }
        } finally {
            pool.shutdown();
        }
    }

    private Void send(Load load, int first, int count) throws Exception {
        byte[] body = new byte[load.bodyBytes];
        new Random(1).nextBytes(body);
        for (int i = first; i < first + count; i++) {
            producer.send(Clients.PROVIDER.newMessageBuilder().setTopic(clients.topic).setTag(load.tag).setKeys(KEY + i).setBody(body).build());
        }
        return null;
    }

    /** The client has no call that acknowledges several messages, so a batch's acknowledgements are sent together. */
    private Void receive(Load load, int count) throws Exception {
        for (int left = count; left > 0; ) {
            List<MessageView> batch = consumer.receive(Math.min(BATCH, left), INVISIBLE);
            CompletableFuture.allOf(batch.stream().map(consumer::ackAsync).toArray(CompletableFuture[]::new)).get();
            for (MessageView m : batch) {
                Check.equal("the size of a body", m.getBody().remaining(), load.bodyBytes);
                countOnce(Integer.parseInt(m.getKeys().iterator().next().substring(KEY.length())));
            }
            left -= batch.size();
        }
        return null;
    }

    private synchronized void countOnce(int number) {
        if (received.get(number)) {
            throw new AssertionError("message " + number + " has come twice");
        }
        received.set(number);
    }
}
