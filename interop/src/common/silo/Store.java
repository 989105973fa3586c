package silo;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.store.AppendMessageResult;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.PutMessageStatus;
import org.apache.rocketmq.store.QueryMessageResult;
import org.apache.rocketmq.store.SelectMappedBufferResult;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** A running DefaultMessageStore. Every read first waits for dispatch to catch up. */
final class Store {
    record Receipt(long queueOffset, long logOffset) {}

    record Queue(String topic, int queueId, long min, long max) {}

    private static final int BLANK_MAGIC = 0xCBD43194;

    final DefaultMessageStore inner;

    /** Wraps the store of a broker. */
    Store(DefaultMessageStore inner) {
        this.inner = inner;
    }

    Store(String dir, Map<String, String> settings) throws Exception {
        var config = new MessageStoreConfig();
        config.setStorePathRootDir(dir);
        config.setStorePathCommitLog(dir + "/commitlog");
        config.setHaListenPort(0);
        // A full or slow test machine must not expire or refuse messages.
        config.setCleanFileForciblyEnable(false);
        config.setOsPageCacheBusyTimeOutMills(60_000);
        config.setSyncFlushTimeout(60_000);
        for (var setting : settings.entrySet()) {
            Fields.parse(config, setting.getKey(), setting.getValue());
        }
        var broker = new BrokerConfig();
        broker.setBrokerIP1("127.0.0.1");
        broker.setBrokerIP2("127.0.0.1");
        broker.setLongPollingEnable(false);

        inner = Release.newStore(config, broker);
        if (!inner.load()) {
            throw new IllegalStateException("RocketMQ cannot load " + dir);
        }
        inner.start();
    }

    List<Receipt> put(List<Msg> messages) throws Exception {
        var receipts = new ArrayList<Receipt>();
        for (Msg message : messages) {
            AppendMessageResult result = require(inner.putMessage(message.toSingle()));
            receipts.add(new Receipt(result.getLogicsOffset(), result.getWroteOffset()));
        }
        return receipts;
    }

    List<Receipt> putBatch(List<Msg> messages) throws Exception {
        AppendMessageResult result = require(inner.putMessages(Msg.toBatch(messages)));
        var receipts = new ArrayList<Receipt>();
        for (String id : result.getMsgId().split(",")) {
            long logOffset = Long.parseLong(id.substring(id.length() - 16), 16);
            receipts.add(new Receipt(result.getLogicsOffset() + receipts.size(), logOffset));
        }
        return receipts;
    }

    /** Leaves out the queues that never held a message: RocketMQ makes one for any that is asked about. */
    List<Queue> queues() throws Exception {
        awaitDispatch();
        var queues = new ArrayList<Queue>();
        for (var topic : new TreeMap<>(inner.getConsumeQueueTable()).entrySet()) {
            for (int id : new TreeMap<>(topic.getValue()).keySet()) {
                long max = inner.getMaxOffsetInQueue(topic.getKey(), id);
                if (max > 0) {
                    queues.add(new Queue(topic.getKey(), id, inner.getMinOffsetInQueue(topic.getKey(), id), max));
                }
            }
        }
        return queues;
    }

    /** Reads a whole queue as a consumer does, keeping only messages with the tag's hash unless it is null. */
    List<Msg> read(String topic, int queueId, String tag) throws Exception {
        awaitDispatch();
        var messages = new ArrayList<Msg>();
        TagFilter filter = tag == null ? null : new TagFilter(tag);
        long max = inner.getMaxOffsetInQueue(topic, queueId);
        long next = inner.getMinOffsetInQueue(topic, queueId);
        // RocketMQ 4 leaves the minimum of a wholly expired queue at 0, and serves other bytes for log offset 0.
        while (next < max && inner.getCommitLogOffsetInQueue(topic, queueId, next) < inner.getMinPhyOffset()) {
            next++;
        }
        while (next < max) {
            GetMessageResult page = inner.getMessage("interop", topic, queueId, next, 32, filter);
            if (page.getNextBeginOffset() <= next) {
                throw new IllegalStateException(topic + "/" + queueId + " at " + next + ": " + page.getStatus());
            }
            page.getMessageBufferList().forEach(record -> messages.add(Msg.decode(record)));
            next = page.getNextBeginOffset();
            page.release();
        }
        return messages;
    }

    /** Reads every record of the log, including those that no queue holds. */
    List<Msg> log() {
        var messages = new ArrayList<Msg>();
        for (long next = Math.max(0, inner.getMinPhyOffset()); next < inner.getMaxPhyOffset(); ) {
            SelectMappedBufferResult rest = inner.getCommitLogData(next);
            ByteBuffer bytes = rest.getByteBuffer();
            if (bytes.getInt(4) != BLANK_MAGIC) {
                messages.add(Msg.decode(bytes.slice()));
            }
            next += bytes.getInt(0);
            rest.release();
        }
        return messages;
    }

    List<Msg> query(String topic, String key) {
        awaitDispatch();
        int most = inner.getMessageStoreConfig().getMaxMsgsNumBatch();
        QueryMessageResult result = inner.queryMessage(topic, key, most, 0, Long.MAX_VALUE);
        List<Msg> messages = result.getMessageBufferList().stream().map(Msg::decode).toList();
        result.release();
        return messages;
    }

    long offsetAt(String topic, int queueId, long time) {
        awaitDispatch();
        return inner.getOffsetInQueueByTime(topic, queueId, time);
    }

    /** Runs retention now, rather than at the configured hour. Returns how many segments went. */
    int expire() throws Exception {
        awaitDispatch();
        long reserved = TimeUnit.HOURS.toMillis(inner.getMessageStoreConfig().getFileReservedTime());
        int deleted = 0;
        for (int n; (n = inner.getCommitLog().deleteExpiredFile(reserved, 0, 0, false)) > 0; ) {
            deleted += n;
        }
        Release.trimQueues(inner);
        return deleted;
    }

    void stop() {
        awaitDispatch();
        inner.shutdown();
    }

    void awaitDispatch() {
        long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(1);
        while (inner.dispatchBehindBytes() > 0) {
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException("dispatch is stuck " + inner.dispatchBehindBytes() + " bytes behind");
            }
            LockSupport.parkNanos(200_000);
        }
    }

    static AppendMessageResult require(PutMessageResult result) {
        if (result.getPutMessageStatus() != PutMessageStatus.PUT_OK) {
            throw new IllegalStateException("put: " + result.getPutMessageStatus());
        }
        return result.getAppendMessageResult();
    }
}
