package silo;

import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.rocketmq.store.ConsumeQueueExt;
import org.apache.rocketmq.store.MessageFilter;

/** Filters as a broker does for a tag subscription: by the hash in the queue entry alone. */
record TagFilter(String tag) implements MessageFilter {
    @Override
    public boolean isMatchedByConsumeQueue(Long tagsCode, ConsumeQueueExt.CqExtUnit unit) {
        return tagsCode != null && tagsCode == tag.hashCode();
    }

    @Override
    public boolean isMatchedByCommitLog(ByteBuffer record, Map<String, String> properties) {
        return true;
    }
}
