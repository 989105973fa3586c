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

/**
 * Runs scenarios with RocketMQ's Java client, each in a thread of its own. A line of input is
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
        for (var some : List.of(Sending.ALL, Consuming.ALL, Pulling.ALL, Transactions.ALL, Refusals.ALL, Handover.ALL, ReleaseScenarios.ALL)) {
            all.putAll(some);
        }
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            new Thread(() -> results.println(new Gson().toJson(Map.of("scenario", words[0], "failure", run(all.get(words[0]), words[0], words[1]))))).start();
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
