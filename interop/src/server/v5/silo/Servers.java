package silo;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.controller.ReplicasManager;
import org.apache.rocketmq.controller.ControllerManager;
import org.apache.rocketmq.controller.ControllerStartup;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.remoting.RemotingClient;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.remoting.protocol.body.SyncStateSet;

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

    /**
     * Reports whether a master's in-sync set has that many members, and nothing under way can still drop one.
     * A replica that has just joined can be dropped in two ways, and only the broker's threads show them:
     *
     * <ul>
     *   <li>Both threads of a closed connection remove its replica by id when they end, even if that has joined
     *       again over another. The writer may end any time later; usually it first finishes a wait of 100 ms.
     *   <li>The periodic check reads the set before the replica joins, and reports what it has read after that.
     * </ul>
     */
    static boolean hasSettledSet(BrokerController broker, int members) throws Exception {
        SyncStateSet before = inSyncSet(broker.getReplicasManager());
        if (before.getSyncStateSet().size() != members) {
            return false;
        }
        Map<Thread, StackTraceElement[]> threads = Thread.getAllStackTraces();
        for (String name : List.of("ReadSocketService", "WriteSocketService")) {
            if (threads.keySet().stream().filter(thread -> thread.getName().equals(name)).count() != members - 1) {
                return false;
            }
        }
        if (threads.values().stream().flatMap(Arrays::stream).anyMatch(frame -> frame.getMethodName().equals("checkSyncStateSetAndDoReport"))) {
            return false;
        }
        // The threads that have ended have left their changes to this one, which reports them in order.
        var reporter = (ExecutorService) Fields.get(broker.getMessageStore().getHaService(), "executorService");
        reporter.submit(() -> {}).get();
        return inSyncSet(broker.getReplicasManager()).getSyncStateSetEpoch() == before.getSyncStateSetEpoch();
    }

    private static SyncStateSet inSyncSet(ReplicasManager manager) {
        synchronized (manager) { // which it holds to change the set and its epoch
            return manager.getSyncStateSet();
        }
    }

    private static void requireLoopback(String address) {
        if (!address.equals("127.0.0.1")) {
            throw new IllegalStateException("the server would listen on " + address);
        }
    }
}
