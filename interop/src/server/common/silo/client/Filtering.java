package silo.client;

import static silo.client.Check.equal;
import static silo.client.Check.refused;
import static silo.client.Clients.bodies;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;

/** SQL92 filters, which clients leave entirely to the broker. */
@SuppressWarnings("deprecation") // the pull consumer
final class Filtering {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "sqlPush", Filtering::push, "sqlPull", Filtering::pull, "sqlSparse", Filtering::sparse, "sqlInvalid", Filtering::invalid);

    private static final MessageSelector DEAR = MessageSelector.bySql("price BETWEEN 10 AND 99 OR TAGS IN ('urgent', '急')");
    private static final List<String> SELECTED = List.of("dear", "tagged");

    private Filtering() {}

    private static Message priced(Clients c, String body, String price) {
        Message m = c.message(body);
        m.putUserProperty("price", price);
        return m;
    }

    private static void sendSamples(Clients c) throws Exception {
        Message tagged = c.message("tagged");
        tagged.setTags("急");
        for (Message m : List.of(priced(c, "cheap", "9"), priced(c, "dear", "10"), priced(c, "odd", "much"), tagged, c.message("plain"))) {
            c.send(m, 0);
        }
    }

    private static Member member(Clients c, MessageSelector selector) throws Exception {
        Member member = c.member(c.group, "*");
        member.consumer.subscribe(c.topic, selector);
        return member;
    }

    private static void push(Clients c) throws Exception {
        c.createTopic(1);
        Member member = member(c, DEAR).start(m -> !Clients.body(m).equals("dear") || m.getReconsumeTimes() > 0);
        sendSamples(c);
        member.await(List.of("dear", "dear", "tagged"));
    }

    private static void pull(Clients c) throws Exception {
        c.createTopic(1);
        sendSamples(c);
        var lite = c.litePull();
        lite.subscribe(c.topic, DEAR);
        lite.start();
        Pulling.poll(lite, SELECTED);

        // Until a heartbeat has told it the broker's version, a pull consumer refuses by itself.
        var client = c.reader().getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
        Clients.awaitRoute(client, c.topic);
        Check.eventually("the broker's version is known", () -> client.findBrokerAddressInSubscribe("broker-a", 0, false).getBrokerVersion() > 0, true);
        equal("pulled", bodies(c.reader().pull(c.queue(0), DEAR, 0, 32).getMsgFoundList()), SELECTED);
        equal("without a match", c.reader().pull(c.queue(0), MessageSelector.bySql("price > 99"), 0, 32).getPullStatus(), PullStatus.NO_MATCHED_MSG);
        refused("CODE: 23", () -> c.reader().pull(c.queue(0), MessageSelector.bySql("price >"), 0, 32));
    }

    /** The group's offset passes more messages than one pull examines, though none of them is delivered. */
    private static void sparse(Clients c) throws Exception {
        c.createTopic(1);
        for (int i = 0; i < 10; i++) {
            c.producer().send(Collections.nCopies(1000, "9").stream().map(price -> priced(c, "cheap", price)).toList(), c.queue(0));
        }
        Member member = member(c, DEAR).start();
        c.stopAtEnd(member, c.queue(0));
        equal("consumed", member.seen, List.of());
    }

    private static void invalid(Clients c) throws Exception {
        c.createTopic(1);
        refused("write <> for !=", member(c, MessageSelector.bySql("price != 1"))::start);
    }
}
