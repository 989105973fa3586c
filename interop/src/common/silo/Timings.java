package silo;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.ToLongFunction;
import java.util.zip.CRC32;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.GetMessageStatus;
import org.apache.rocketmq.store.QueryMessageResult;

/** The benchmark's work other than rounds of puts. Go's rocketmq/timings.go says what each does. Times are nanoseconds. */
final class Timings {
    private Timings() {}

    private static final String GROUP = "bench";
    private static final int BATCH = 32;
    private static final long KEY_STRIDE = 2_654_435_761L;
    /** Where these are in a record with IPv4 hosts. */
    private static final int BODY_CRC = 8, BODY_LENGTH = 84, BODY = 88;
    /** RocketMQ stores a CRC without its top bit. */
    private static final int CRC_MASK = 0x7FFFFFFF;

    /** Keeps the compiler from dropping the reads. */
    static volatile long touched;

    static long pace(Store store, Load load, int perSecond) {
        byte[] body = load.body();
        long[] took = new long[load.messages()];
        String[] keys = load.keys();
        long start = System.nanoTime();
        for (int i = 0; i < took.length; i++) {
            took[i] = putAt(store, load, i, keys[i], body, start + i * 1_000_000_000L / perSecond);
        }
        store.awaitDispatch();
        Arrays.sort(took);
        return took[(int) (took.length * 999L / 1000)];
    }

    /** A method of its own, so that it stays compiled from one round to the next. */
    private static long putAt(Store store, Load load, int i, String key, byte[] body, long due) {
        while (System.nanoTime() - due < 0) {
            Thread.onSpinWait();
        }
        Store.require(store.inner.putMessage(load.message(i % load.queues(), key, body)));
        return System.nanoTime() - due;
    }

    static long consume(Store store, Load load, int passes, String use) throws Exception {
        byte[] buffer = new byte[load.bodyBytes()];
        var crc = new CRC32();
        // Each returns the sum of the lengths of a batch's bodies.
        ToLongFunction<List<ByteBuffer>> reader = switch (use) {
            case "touch" -> Timings::touch;
            case "copy" -> records -> copy(records, buffer);
            case "check" -> records -> check(records, crc);
            default -> throw new IllegalArgumentException("unknown use " + use);
        };
        store.awaitDispatch();
        int depth = load.messages() / load.queues();
        long[] from = new long[load.queues()];
        for (int id = 0; id < from.length; id++) {
            from[id] = store.inner.getMaxOffsetInQueue(load.topic(), id) - depth;
        }
        long bodyBytes = 0;
        long start = System.nanoTime();
        for (int pass = 0; pass < passes; pass++) {
            for (int done = 0; done < depth; done += BATCH) {
                for (int id = 0; id < from.length; id++) {
                    bodyBytes += readBatch(store, load.topic(), id, from[id] + done, reader);
                }
            }
        }
        long elapsed = System.nanoTime() - start;
        long want = (long) passes * load.messages() * load.bodyBytes();
        if (bodyBytes != want) {
            throw new IllegalStateException("read " + bodyBytes + " bytes of bodies, want " + want);
        }
        return elapsed;
    }

    private static long readBatch(Store store, String topic, int queueId, long offset, ToLongFunction<List<ByteBuffer>> reader) {
        GetMessageResult page = store.inner.getMessage(GROUP, topic, queueId, offset, BATCH, null);
        long lengths = reader.applyAsLong(page.getMessageBufferList());
        page.release();
        return lengths;
    }

    private static long touch(List<ByteBuffer> records) {
        long lengths = 0, firsts = 0;
        for (ByteBuffer record : records) {
            lengths += record.getInt(BODY_LENGTH);
            firsts += record.get(BODY);
        }
        touched = firsts;
        return lengths;
    }

    private static long copy(List<ByteBuffer> records, byte[] buffer) {
        long lengths = 0;
        for (ByteBuffer record : records) {
            int length = record.getInt(BODY_LENGTH);
            record.get(BODY, buffer, 0, length);
            lengths += length;
        }
        return lengths;
    }

    private static long check(List<ByteBuffer> records, CRC32 crc) {
        long lengths = 0;
        for (ByteBuffer record : records) {
            int length = record.getInt(BODY_LENGTH);
            crc.reset();
            // Each record has a buffer of its own, so moving its bounds saves making a slice.
            crc.update(record.limit(BODY + length).position(BODY));
            if ((crc.getValue() & CRC_MASK) != record.getInt(BODY_CRC)) {
                throw new IllegalStateException("a body fails its CRC");
            }
            lengths += length;
        }
        return lengths;
    }

    static long find(Store store, Load load, int among) {
        store.awaitDispatch();
        String[] keys = new String[load.messages()];
        for (int i = 0; i < keys.length; i++) {
            keys[i] = Load.key((load.first() + i) * KEY_STRIDE % among);
        }
        System.gc();
        long start = System.nanoTime();
        for (String key : keys) {
            QueryMessageResult found = store.inner.queryMessage(load.topic(), key, BATCH, 0, Long.MAX_VALUE);
            if (found.getMessageBufferList().isEmpty()) {
                throw new IllegalStateException("no message has the key " + key);
            }
            found.release();
        }
        return System.nanoTime() - start;
    }

    static boolean flood(Store store, Load load) throws Exception {
        var reached = new CompletableFuture<Boolean>();
        new Thread(() -> {
            try {
                byte[] body = load.body();
                for (int i = 0; i < 2 * load.messages(); i++) {
                    Store.require(store.inner.putMessage(load.message(i % load.queues(), Load.key(load.first() + i), body)));
                    if (i + 1 == load.messages()) {
                        reached.complete(true);
                    }
                }
            } catch (Throwable e) {
                reached.completeExceptionally(e);
            }
        }).start();
        return reached.get();
    }

    static void putAndGet(Store store, Load load) {
        long offset = Store.require(store.inner.putMessage(load.message(0, Load.key(load.first()), load.body()))).getLogicsOffset();
        long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(1);
        for (;; LockSupport.parkNanos(200_000)) {
            GetMessageResult page = store.inner.getMessage(GROUP, load.topic(), 0, offset, 1, null);
            page.release();
            if (page.getStatus() == GetMessageStatus.FOUND) {
                return;
            }
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException("the first put cannot be read: " + page.getStatus());
            }
        }
    }
}
