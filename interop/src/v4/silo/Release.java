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
        Fields.listenOnLoopback(store.getHaService(), config.getHaListenPort());
        return store;
    }

    static void trimQueues(DefaultMessageStore store) throws Exception {
        Fields.runService(store, "cleanConsumeQueueService");
    }
}
