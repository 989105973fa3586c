package silo;

import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.ha.DefaultHAService;
import org.apache.rocketmq.store.ha.autoswitch.AutoSwitchHAService;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 5. */
final class Release {
    private Release() {}

    /** Gives one name to a class that moved between releases. */
    static final class Inner extends MessageExtBrokerInner {}

    static DefaultMessageStore newStore(MessageStoreConfig config, BrokerConfig broker) throws Exception {
        var stats = new BrokerStatsManager(broker.getBrokerClusterName(), false);
        var store = new DefaultMessageStore(config, stats, null, broker, new ConcurrentHashMap<>());
        replicateOnLoopback(store);
        return store;
    }

    /** Must come before the store starts. */
    static void replicateOnLoopback(DefaultMessageStore store) throws Exception {
        // The listener is both made and bound inside the store's start, so only a subclass gets between.
        int port = store.getMessageStoreConfig().getHaListenPort();
        if (store.getBrokerConfig().isEnableControllerMode()) {
            Fields.set(store, "haService", new AutoSwitchHAService() {
                @Override
                public void start() throws Exception {
                    Fields.listenOnLoopback(this, port);
                    super.start();
                }
            });
            return;
        }
        Fields.set(store, "haService", new DefaultHAService() {
            @Override
            public void start() throws Exception {
                Fields.listenOnLoopback(this, port);
                super.start();
            }
        });
    }

    static void trimQueues(DefaultMessageStore store) throws Exception {
        Fields.runService(store.getQueueStore(), "cleanConsumeQueueService");
    }
}
