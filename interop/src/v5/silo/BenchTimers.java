package silo;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.timer.TimerCheckpoint;
import org.apache.rocketmq.store.timer.TimerMessageStore;
import org.apache.rocketmq.store.timer.TimerMetrics;

/**
 * Runs a store and its TimerMessageStore for the benchmark, whose timerStore says what each request does.
 * Each line of input is a JSON request, and is answered by a line of JSON. The caller ends a request that
 * takes too long by killing the process.
 */
public final class BenchTimers {
    /** The twin of Go's dueTimes. */
    record DueTimes(long after, long span) {
        long of(int number) {
            return after + 1 + number * 2_654_435_761L % span;
        }
    }

    record Request(String op, String dir, Map<String, String> settings, Load load, DueTimes due) {}

    private static final long POLL_NANOS = 1_000_000, FOLLOW_NANOS = 200_000;

    private Store store;
    private TimerMessageStore timers;

    private BenchTimers() {}

    public static void main(String[] args) {
        PrintStream replies = System.out;
        System.setOut(System.err);
        var gson = new Gson();
        var bench = new BenchTimers();
        try {
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                replies.println(gson.toJson(bench.serve(gson.fromJson(line, Request.class))));
            }
        } catch (Throwable e) {
            e.printStackTrace();
            replies.println(gson.toJson(Map.of("error", e.toString())));
        }
        // The store's threads would otherwise outlive a parent that died.
        Runtime.getRuntime().halt(0);
    }

    private Map<String, Long> serve(Request r) throws Exception {
        switch (r.op) {
            case "open" -> open(r.dir, r.settings);
            case "putTimers" -> putTimers(r.load, r.due);
            case "flush" -> store.inner.flush();
            case "fired" -> {
                return Map.of("messages", fired(r.load));
            }
            case "awaitFired" -> {
                return Map.of("elapsed", awaitFired(r.load, r.due));
            }
            case "lateness" -> {
                return Map.of("elapsed", lateness(r.load, r.due));
            }
            default -> throw new IllegalArgumentException("unknown op " + r.op);
        }
        return Map.of();
    }

    private void open(String dir, Map<String, String> settings) throws Exception {
        store = new Store(dir, settings);
        timers = new TimerMessageStore(store.inner, store.inner.getMessageStoreConfig(),
            new TimerCheckpoint(dir + "/config/timercheck"), new TimerMetrics(dir + "/config/timermetrics"), null);
        store.inner.setTimerMessageStore(timers);
        if (!timers.load()) {
            throw new IllegalStateException("RocketMQ cannot load the timers of " + dir);
        }
        timers.start(true);
    }

    private void putTimers(Load load, DueTimes due) throws Exception {
        byte[] body = load.body();
        for (int i = 0; i < load.messages(); i++) {
            Store.require(store.inner.putMessage(timer(load, i, body, due.of(load.first() + i))));
        }
        store.awaitDispatch();
        while (timers.getCommitQueueOffset() < store.inner.getMaxOffsetInQueue(TimerMessageStore.TIMER_TOPIC, 0)) {
            LockSupport.parkNanos(POLL_NANOS);
        }
    }

    /** Returns the record that a broker makes of a client's timed message. */
    private Release.Inner timer(Load load, int i, byte[] body, long due) {
        Release.Inner message = load.message(0, Load.key(load.first() + i), body);
        var random = ThreadLocalRandom.current();
        var hex = HexFormat.of().withUpperCase();
        long slot = (due - 1) / timers.getPrecisionMs() * timers.getPrecisionMs();
        Map.of(
            MessageConst.PROPERTY_UNIQ_CLIENT_MESSAGE_ID_KEYIDX, hex.toHexDigits(random.nextLong()) + hex.toHexDigits(random.nextLong()),
            MessageConst.PROPERTY_TIMER_DELIVER_MS, Long.toString(due),
            MessageConst.PROPERTY_TIMER_OUT_MS, Long.toString(slot),
            MessageConst.PROPERTY_REAL_TOPIC, load.topic(),
            MessageConst.PROPERTY_REAL_QUEUE_ID, Integer.toString(i % load.queues())
        ).forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
        message.setTopic(TimerMessageStore.TIMER_TOPIC);
        message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        return message;
    }

    private long fired(Load load) throws Exception {
        long messages = 0;
        for (int id = 0; id < load.queues(); id++) {
            messages += store.inner.getMaxOffsetInQueue(load.topic(), id);
        }
        return messages;
    }

    private long awaitFired(Load load, DueTimes due) throws Exception {
        while (fired(load) < load.first() + load.messages()) {
            LockSupport.parkNanos(POLL_NANOS);
        }
        return nanosSince(due.after);
    }

    private long lateness(Load load, DueTimes due) throws Exception {
        long[] late = new long[load.messages()];
        for (int done = 0; done < late.length; ) {
            if (fired(load) == load.first() + done) {
                LockSupport.parkNanos(FOLLOW_NANOS);
                continue;
            }
            GetMessageResult page = store.inner.getMessage("bench", load.topic(), 0, load.first() + done, 32, null);
            for (ByteBuffer record : page.getMessageBufferList()) {
                int number = Integer.parseInt(MessageDecoder.decode(record, false).getKeys().substring("key-".length()));
                late[done++] = nanosSince(due.of(number));
            }
            page.release();
        }
        Arrays.sort(late);
        if (late[0] < 0) {
            throw new IllegalStateException("a timer fired " + -late[0] + " ns early");
        }
        return late[(int) (late.length * 99L / 100)];
    }

    private static long nanosSince(long millis) {
        return Duration.between(Instant.ofEpochMilli(millis), Instant.now()).toNanos();
    }
}
