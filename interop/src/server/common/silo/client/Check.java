package silo.client;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Assertions. */
public final class Check {
    /** How long anything may take. It is generous, for a loaded machine. */
    public static final int PATIENCE_MILLIS = 40_000;

    private Check() {}

    public interface Action {
        void run() throws Exception;
    }

    public static void that(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("not so: " + claim);
        }
    }

    public static void equal(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }

    public static void eventually(String what, Callable<?> get, Object want) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(PATIENCE_MILLIS);
        Object got;
        while (!want.equals(got = get.call()) && System.nanoTime() < deadline) {
            Thread.sleep(100);
        }
        equal(what, got, want);
    }

    public static void never(String what, Callable<Boolean> happened, Duration during) throws Exception {
        for (long end = System.nanoTime() + during.toNanos(); System.nanoTime() < end; Thread.sleep(100)) {
            that(!happened.call(), "there is no " + what);
        }
    }

    /** Matches the broker's own words, so that a timeout is not mistaken for a refusal. */
    public static void refused(String words, Action action) {
        try {
            action.run();
        } catch (Exception e) {
            for (Throwable cause = e; cause != null; cause = cause.getCause()) {
                if (String.valueOf(cause.getMessage()).contains(words)) {
                    return;
                }
            }
            throw new AssertionError("the refusal does not say: " + words, e);
        }
        throw new AssertionError("succeeded, and should be refused with: " + words);
    }
}
