package silo.client;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;

/**
 * Runs scenarios with RocketMQ's Java client, several at once. A line of input is
 * "SCENARIO NAMESERVER", and a line of output says in JSON how one has ended.
 */
public final class ClientDriver {
    private ClientDriver() {}

    interface Scenario {
        void run(Clients clients) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        PrintStream results = System.out;
        System.setOut(System.err);
        Map<String, Scenario> all = new HashMap<>();
        for (var some : List.of(Sending.ALL, Consuming.ALL, Pulling.ALL, Transactions.ALL, Timers.ALL, Filtering.ALL, Replying.ALL,
                Refusals.ALL, Handover.ALL, Renewal.ALL, ReleaseScenarios.ALL)) {
            all.putAll(some);
        }
        // Some of the client's timeouts are fixed, and too short for a larger crowd on a busy machine.
        var pool = Executors.newFixedThreadPool(8);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String name = words[0];
            pool.execute(() -> results.println(new Gson().toJson(Map.of("scenario", name, "failure", run(all.get(name), name, words[1])))));
        }
        Runtime.getRuntime().halt(0);
    }

    private static String run(Scenario scenario, String name, String nameServer) {
        try (Clients clients = new Clients(name, nameServer)) {
            scenario.run(clients);
            return "";
        } catch (Throwable e) {
            var trace = new StringWriter();
            e.printStackTrace(new PrintWriter(trace));
            return trace.toString();
        }
    }
}
