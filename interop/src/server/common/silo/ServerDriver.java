package silo;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.store.DefaultMessageStore;

/** Runs a name server, a controller or a broker from RocketMQ's own start-up code. A broker also serves a store's requests. */
public final class ServerDriver extends StoreDriver {
    private Runnable shutdown;
    private BrokerController broker;

    public static void main(String[] args) throws IOException {
        new ServerDriver().run();
    }

    @Override
    Object serve(Request r) throws Exception {
        switch (r.op()) {
            case "nameServer" -> startNameServer(arguments(r.settings()));
            case "broker" -> startBroker(arguments(r.settings()));
            case "controller" -> shutdown = Servers.startController(arguments(r.settings()));
            case "standalone" -> {
                String[] address = r.settings().get("namesrvAddr").split(":");
                startNameServer(arguments(Map.of("bindAddress", address[0], "listenPort", address[1])));
                startBroker(arguments(r.settings()));
            }
            case "hasSettledSet" -> {
                return Servers.hasSettledSet(broker, r.count());
            }
            case "stop" -> shutdown.run();
            default -> {
                return super.serve(r);
            }
        }
        return true;
    }

    private void startNameServer(String[] args) throws Exception {
        NamesrvController server = Servers.newNameServer(args);
        if (!server.initialize()) {
            throw new IllegalStateException("the name server cannot initialize");
        }
        Servers.listenOnLoopback(server);
        server.start();
        shutdown = server::shutdown;
    }

    private void startBroker(String[] args) throws Exception {
        broker = BrokerStartup.createBrokerController(args);
        var inner = (DefaultMessageStore) broker.getMessageStore();
        Release.replicateOnLoopback(inner);
        Servers.listenOnLoopback(broker);
        broker.start();
        Servers.register(broker);
        store = new Store(inner);
        shutdown = broker::shutdown;
    }

    private static String[] arguments(Map<String, String> settings) throws IOException {
        return new String[] {"-c", writeSettings(settings).toString()};
    }

    /** Writes the settings to a file in the working directory. */
    static Path writeSettings(Map<String, String> settings) throws IOException {
        var properties = new Properties();
        properties.putAll(settings);
        Path file = Path.of("server.conf").toAbsolutePath();
        try (var out = Files.newOutputStream(file)) {
            properties.store(out, null);
        }
        return file;
    }
}
