package silo;

import java.util.List;
import java.util.Objects;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.controller.ControllerManager;
import org.apache.rocketmq.controller.ControllerStartup;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.remoting.RemotingClient;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;

/** What is particular to RocketMQ 5's servers, which listen where the setting bindAddress says. */
final class Servers {
    private Servers() {}

    static NamesrvController newNameServer(String[] args) throws Exception {
        NamesrvStartup.parseCommandlineAndConfigFile(args);
        return NamesrvStartup.createNamesrvController();
    }

    static void listenOnLoopback(NamesrvController server) {
        requireLoopback(server.getNettyServerConfig().getBindAddress());
    }

    /** Must come after {@link Release#replicateOnLoopback}. */
    static void listenOnLoopback(BrokerController broker) throws Exception {
        requireLoopback(broker.getNettyServerConfig().getBindAddress());
        if (broker.getReplicasManager() != null) {
            // It still holds the replication service that has been replaced.
            Fields.set(broker.getReplicasManager(), "haService", broker.getMessageStore().getHaService());
        }
    }

    /** Returns what shuts the controller down. */
    static Runnable startController(String[] args) throws Exception {
        ControllerManager manager = ControllerStartup.createControllerManager(args);
        if (!manager.initialize()) {
            throw new IllegalStateException("the controller cannot initialize");
        }
        // DLedger makes the server, and might not have used the settings that it was given.
        var listener = (NettyServerConfig) Fields.get(manager.getController().getRemotingServer(), "nettyServerConfig");
        requireLoopback(listener.getBindAddress());
        manager.start();
        return manager::shutdown;
    }

    /**
     * A broker registers only with the name servers that a scan in the background has reached. If its start
     * outruns that scan, the next try is ten seconds later.
     */
    static void register(BrokerController broker) throws Exception {
        var client = (RemotingClient) Fields.get(broker.getBrokerOuterAPI(), "remotingClient");
        List<String> all = Objects.requireNonNullElse(client.getNameServerAddressList(), List.of());
        for (int tries = 0; !client.getAvailableNameSrvList().containsAll(all); tries++) {
            if (tries == 600) {
                throw new IllegalStateException("the broker has not reached all of " + all);
            }
            Thread.sleep(50);
        }
        // In controller mode, a broker must not register before it has a role.
        if (!broker.isIsolated()) {
            broker.registerBrokerAll(true, false, true);
        }
    }

    private static void requireLoopback(String address) {
        if (!address.equals("127.0.0.1")) {
            throw new IllegalStateException("the server would listen on " + address);
        }
    }
}
