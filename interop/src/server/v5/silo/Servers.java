package silo;

import java.util.List;
import java.util.Objects;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.remoting.RemotingClient;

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

    static void listenOnLoopback(BrokerController broker) {
        requireLoopback(broker.getNettyServerConfig().getBindAddress());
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
        broker.registerBrokerAll(true, false, true);
    }

    private static void requireLoopback(String address) {
        if (!address.equals("127.0.0.1")) {
            throw new IllegalStateException("the server would listen on " + address);
        }
    }
}
