package silo.grpc;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Runs scenarios with RocketMQ's gRPC client, all at once. A line of input is a JSON request, and a line of output
 * says in JSON how a scenario has ended.
 */
public final class Driver {
    /** What follows a slash in the scenario's name only tells several runs of it apart. */
    record Request(String scenario, Server server) {}

    record Result(String scenario, String failure, long millis) {}

    interface Scenario {
        void run(Clients clients) throws Exception;
    }

    private Driver() {}

    public static void main(String[] args) throws Exception {
        PrintStream results = System.out;
        System.setOut(System.err);
        Map<String, Scenario> all = new HashMap<>();
        for (var some : List.of(Connecting.ALL, Sending.ALL, Types.ALL, Receiving.ALL, Pushing.ALL, Crossing.ALL, Crashes.ALL)) {
            all.putAll(some);
        }
        var gson = new Gson();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Request r = gson.fromJson(line, Request.class);
            Scenario scenario = all.get(r.scenario.split("/")[0]);
            var watch = new Stopwatch();
            new Thread(() -> results.println(gson.toJson(new Result(r.scenario, run(scenario, r), watch.millis())))).start();
        }
        Runtime.getRuntime().halt(0);
    }

    private static String run(Scenario scenario, Request r) {
        // The steps of one story differ after a dot, and share their topic and group.
        String topic = r.scenario.split("\\.")[0].replace('/', '-');
        try (Clients clients = new Clients(topic, r.server)) {
            scenario.run(clients);
            return "";
        } catch (Throwable e) {
            var trace = new StringWriter();
            e.printStackTrace(new PrintWriter(trace));
            return trace.toString();
        }
    }
}
