package silo;

import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.namesrv.NamesrvStartup;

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

    private static void requireLoopback(String address) {
        if (!address.equals("127.0.0.1")) {
            throw new IllegalStateException("the server would listen on " + address);
        }
    }
}
