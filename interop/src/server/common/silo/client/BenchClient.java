package silo.client;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;

/**
 * Loads one broker for the benchmark. The arguments are its name server, a topic and that topic's
 * queues. Each line of input is a JSON request, and is answered by {} or {"error": "..."}.
 */
public final class BenchClient {
    record Load(String tag, int first, int messages, int writers, int queues, int bodyBytes) {}

    record Request(String op, Load load) {}

    private interface Worker {
        void run(int number) throws Exception;
    }

    private static final int BATCH = 32;

    private BenchClient() {}

    public static void main(String[] args) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        var gson = new Gson();
        try {
            var clients = new Clients(args[1], args[0]);
            clients.createTopic(Integer.parseInt(args[2]));
            clients.reader(); // the workers must not race to make it
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; replies.println("{}")) {
                Request r = gson.fromJson(line, Request.class);
                inParallel(r.load.writers, switch (r.op) {
                    case "send" -> number -> send(clients, r.load, number);
                    case "pull" -> number -> pull(clients, r.load, number);
                    default -> throw new IllegalArgumentException("unknown op " + r.op);
                });
            }
        } catch (Throwable e) {
            replies.println(gson.toJson(Map.of("error", e.toString())));
        }
        Runtime.getRuntime().halt(0);
    }

    private static void send(Clients clients, Load load, int number) throws Exception {
        byte[] body = new byte[load.bodyBytes];
        new Random(1).nextBytes(body);
        for (int i = number; i < load.messages; i += load.writers) {
            clients.send(new Message(clients.topic, load.tag, "key-" + (load.first + i), body), i % load.queues);
        }
    }

    /** Reads this worker's queues from their start, messages / queues from each. */
    @SuppressWarnings("deprecation") // no other consumer pulls just what it is told to
    private static void pull(Clients clients, Load load, int number) throws Exception {
        int depth = load.messages / load.queues;
        for (int id = number; id < load.queues; id += load.writers) {
            for (int next = 0; next < depth; ) {
                PullResult r = clients.reader().pullBlockIfNotFound(clients.queue(id), "*", next, Math.min(BATCH, depth - next));
                Check.equal("status", r.getPullStatus(), PullStatus.FOUND);
                next += r.getMsgFoundList().size();
            }
        }
    }

    private static void inParallel(int workers, Worker worker) throws Exception {
        List<Callable<Void>> tasks = new ArrayList<>();
        for (int w = 0; w < workers; w++) {
            int number = w;
            tasks.add(() -> {
                worker.run(number);
                return null;
            });
        }
        ExecutorService pool = Executors.newFixedThreadPool(workers);
        try {
            for (Future<Void> task : pool.invokeAll(tasks)) {
                task.get();
            }
        } finally {
            pool.shutdown();
        }
    }
}
