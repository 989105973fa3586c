package silo.client;

import static silo.client.Check.equal;
import static silo.client.Check.refused;
import static silo.client.Clients.body;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Timed messages. RocketMQ 4's client has no methods for them, and sets the properties. */
final class Timers {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of("timers", Timers::eachProperty, "badTimers", Timers::refusals);

    private static final long WAIT_MILLIS = 2000;

    private Timers() {}

    static Message timed(Clients c, String body, String property, Object value) {
        Message m = c.message(body);
        m.getProperties().put(property, value.toString());
        return m;
    }

    private static void eachProperty(Clients c) throws Exception {
        c.createTopic(2);
        Member member = c.member(c.group, "alarm").start();
        long due = System.currentTimeMillis() + WAIT_MILLIS;
        Map<String, Long> values = Map.of(
            "TIMER_DELAY_SEC", WAIT_MILLIS / 1000, "TIMER_DELAY_MS", WAIT_MILLIS, "TIMER_DELIVER_MS", due, "__STARTDELIVERTIME", due);
        for (var value : values.entrySet()) {
            Message m = timed(c, value.getKey(), value.getKey(), value.getValue());
            m.setTags("alarm");
            c.send(m, 1);
        }
        Message far = timed(c, "in two days", "TIMER_DELAY_SEC", TimeUnit.DAYS.toSeconds(2));
        far.setTags("alarm");
        c.send(far, 1);

        member.await(List.copyOf(values.keySet()));
        List<MessageExt> fired = c.read(c.queue(1));
        equal("fired", Clients.sorted(Clients.bodies(fired)), Clients.sorted(values.keySet()));
        for (MessageExt m : fired) {
            Check.that(m.getStoreTimestamp() >= due, body(m) + " is not early");
        }
    }

    private static void refusals(Clients c) throws Exception {
        c.createTopic(1);
        refused("timerMaxDelaySec", () -> c.send(timed(c, "too far", "TIMER_DELAY_SEC", TimeUnit.DAYS.toSeconds(4)), 0));
        refused("give a whole number", () -> c.send(timed(c, "no time", "TIMER_DELAY_MS", "soon"), 0));
        c.send(timed(c, "overdue", "TIMER_DELIVER_MS", 1), 0);
        equal("delivered at once", Clients.bodies(c.read(c.queue(0))), List.of("overdue"));
    }
}
