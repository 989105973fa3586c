package silo;

import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.ChannelFuture;
import java.net.InetSocketAddress;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.namesrv.NamesrvStartup;

/** What is particular to RocketMQ 4's servers, which have no setting for the address that they listen on. */
final class Servers {
    private Servers() {}

    static NamesrvController newNameServer(String[] args) throws Exception {
        return NamesrvStartup.createNamesrvController(args);
    }

    static void listenOnLoopback(NamesrvController server) throws Exception {
        rebind(server.getRemotingServer());
    }

    static void listenOnLoopback(BrokerController broker) throws Exception {
        rebind(broker.getRemotingServer());
        rebind(Fields.get(broker, "fastRemotingServer"));
    }

    static Runnable startController(String[] args) {
        throw new UnsupportedOperationException("RocketMQ 4 has no controller");
    }

    static boolean hasSettledSet(BrokerController broker, int members) {
        throw new UnsupportedOperationException("RocketMQ 4 has no in-sync set");
    }

    /** The broker's start has done it. */
    static void register(BrokerController broker) {}

    private static void rebind(Object remotingServer) throws Exception {
        Fields.set(remotingServer, "serverBootstrap", new ServerBootstrap() {
            @Override
            public ChannelFuture bind() {
                return bind("127.0.0.1", ((InetSocketAddress) config().localAddress()).getPort());
            }
        });
    }
}
