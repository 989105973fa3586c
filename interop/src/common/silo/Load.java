package silo;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadPoolExecutor;
import org.apache.rocketmq.common.message.MessageDecoder;

/** One timed round of puts: the twin of Go's rocketmq.Load. */
record Load(String topic, String tag, int first, int messages, int writers, int queues, int bodyBytes) {
    private static final InetSocketAddress HOST = new InetSocketAddress("127.0.0.1", 10911);

    /** Returns the nanoseconds from the first put until the last message can be read and found. */
    long run(Store store) throws Exception {
        byte[] body = body();
        String[] keys = keys();
        List<Callable<Void>> tasks = new ArrayList<>();
        for (int w = 0; w < writers; w++) {
            int writer = w;
            tasks.add(() -> {
                for (int i = writer; i < messages; i += writers) {
                    Store.require(store.inner.putMessage(message(i % queues, keys[i], body)));
                }
                return null;
            });
        }

        var pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(writers);
        pool.prestartAllCoreThreads();
        try {
            long start = System.nanoTime();
            for (Future<Void> task : pool.invokeAll(tasks)) {
                task.get();
            }
            store.awaitDispatch();
            return System.nanoTime() - start;
        } finally {
            pool.shutdown();
        }
    }

    byte[] body() {
        byte[] body = new byte[bodyBytes];
        new Random(1).nextBytes(body);
        return body;
    }

    static String key(long number) {
        return "key-" + number;
    }

    String[] keys() {
        String[] keys = new String[messages];
        for (int i = 0; i < messages; i++) {
            keys[i] = key(first + i);
        }
        System.gc(); // so that the timed collections do not copy them
        return keys;
    }

    Release.Inner message(int queueId, String key, byte[] body) {
        var message = new Release.Inner();
        message.setTopic(topic);
        message.setQueueId(queueId);
        message.setBody(body);
        message.setTags(tag);
        message.setKeys(key);
        message.setBornHost(HOST);
        message.setStoreHost(HOST);
        message.setBornTimestamp(System.currentTimeMillis());
        message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        return message;
    }
}
