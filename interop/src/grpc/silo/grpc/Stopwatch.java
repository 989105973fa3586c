package silo.grpc;

import java.time.Duration;
import silo.client.Check;

/** Counts from its creation. */
final class Stopwatch {
    private final long start = System.nanoTime();

    long millis() {
        return Duration.ofNanos(System.nanoTime() - start).toMillis();
    }

    void wantAtLeast(Duration least, String what) {
        long took = millis();
        Check.that(took >= least.toMillis(), what + " takes at least " + least.toMillis() + " ms; it took " + took);
    }

    void wantAtMost(Duration most, String what) {
        long took = millis();
        Check.that(took <= most.toMillis(), what + " takes at most " + most.toMillis() + " ms; it took " + took);
    }
}
