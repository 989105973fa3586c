package silo;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.List;
import java.util.Map;

/**
 * Serves one store to the Go package rocketmq. Each line of standard input is a JSON request, and is
 * answered by one line of standard output: {"result": ...} or {"error": "..."}.
 */
public class StoreDriver {
    record Request(
        String op, String dir, Map<String, String> settings, List<Msg> messages,
        String topic, int queueId, String tag, String key, long time, Load load, int count, String use) {}

    Store store;

    public static void main(String[] args) throws IOException {
        new StoreDriver().run();
    }

    final void run() throws IOException {
        var replies = new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8);
        System.setOut(System.err); // RocketMQ prints there too.
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var gson = new Gson();
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                reply = Map.of("result", serve(gson.fromJson(line, Request.class)));
            } catch (Throwable e) {
                e.printStackTrace();
                reply = Map.of("error", e.toString());
            }
            replies.println(gson.toJson(reply));
        }
        // The store's threads would otherwise outlive a parent that died.
        Runtime.getRuntime().halt(0);
    }

    Object serve(Request r) throws Exception {
        return switch (r.op) {
            case "open" -> {
                store = new Store(r.dir, r.settings == null ? Map.of() : r.settings);
                yield true;
            }
            case "put" -> store.put(r.messages);
            case "putBatch" -> store.putBatch(r.messages);
            case "queues" -> store.queues();
            case "read" -> store.read(r.topic, r.queueId, r.tag);
            case "log" -> store.log();
            case "query" -> store.query(r.topic, r.key);
            case "offsetAt" -> store.offsetAt(r.topic, r.queueId, r.time);
            case "expire" -> store.expire();
            case "load" -> r.load.run(store);
            case "pace" -> Timings.pace(store, r.load, r.count);
            case "consume" -> Timings.consume(store, r.load, r.count, r.use);
            case "find" -> Timings.find(store, r.load, r.count);
            case "flood" -> Timings.flood(store, r.load);
            case "restart" -> {
                long start = System.nanoTime();
                store = new Store(r.dir, r.settings == null ? Map.of() : r.settings);
                Timings.putAndGet(store, r.load);
                yield System.nanoTime() - start;
            }
            case "set" -> {
                for (var setting : r.settings.entrySet()) {
                    Fields.parse(store.inner.getMessageStoreConfig(), setting.getKey(), setting.getValue());
                }
                yield true;
            }
            case "flush" -> store.inner.flush();
            case "stop" -> {
                store.stop();
                yield true;
            }
            default -> throw new IllegalArgumentException("unknown op " + r.op);
        };
    }
}
