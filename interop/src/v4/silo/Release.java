package silo;

import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.MessageExtBrokerInner;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** What is particular to RocketMQ 4. */
final class Release {
    private Release() {}

    /** Gives one name to a class that moved between releases. */
    static final class Inner extends MessageExtBrokerInner {}

    static DefaultMessageStore newStore(MessageStoreConfig config, BrokerConfig broker) throws Exception {
        var stats = new BrokerStatsManager(broker.getBrokerClusterName(), false);
        var store = new DefaultMessageStore(config, stats, (topic, queue, offset, tags, time, bits, properties) -> {}, broker);
        replicateOnLoopback(store);
        return store;
    }

    /** Must come before the store starts. */
    static void replicateOnLoopback(DefaultMessageStore store) throws Exception {
        Fields.listenOnLoopback(store.getHaService(), store.getMessageStoreConfig().getHaListenPort());
    }

    static void trimQueues(DefaultMessageStore store) throws Exception {
        Fields.runService(store, "cleanConsumeQueueService");
    }
}
