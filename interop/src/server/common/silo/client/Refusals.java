package silo.client;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static silo.client.Check.refused;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** What is served only with an account or with TLS. */
@SuppressWarnings("deprecation") // the pull consumer, and the producer's lookups
final class Refusals {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of(
        "aclAllowed", Refusals::aclAllowed, "aclDenied", Refusals::aclDenied, "tls", Refusals::tls);

    private Refusals() {}

    private static void aclAllowed(Clients c) throws Exception {
        c.signAs("worker", "worker-secret");
        Message keyed = c.message("a single");
        keyed.setKeys("key");
        var sent = c.send(keyed, 0);
        c.producer().send(List.of(c.message("b batch"), c.message("c batch")));
        c.transactional(new Transactions.Listener(body -> COMMIT_MESSAGE)).sendMessageInTransaction(c.message("d checked"), UNKNOW);
        List<String> all = List.of("a single", "b batch", "c batch", "d checked");
        c.awaitQueue(c.queue(0), all);
        Check.equal("by key", Clients.bodies(c.producer().queryMessage(c.topic, "key", 32, 0, Long.MAX_VALUE).getMessageList()), List.of("a single"));
        Check.equal("by unique key", Clients.body(Clients.instance(c.producer()).getMQAdminImpl().queryMessageByUniqKey(c.topic, sent.getMsgId())), "a single");

        var lite = c.litePull();
        lite.start();
        lite.assign(List.of(c.queue(0)));
        Pulling.poll(lite, all);
        lite.shutdown();

        c.member("aclAllowed-push", "*").start(m -> !Clients.body(m).equals("a single") || m.getReconsumeTimes() > 0)
            .await(List.of("a single", "a single", "b batch", "c batch", "d checked"));
    }

    private static void aclDenied(Clients c) throws Exception {
        refusedEverything(c, "is not signed");
        c.signAs("worker", "wrong-secret");
        refusedEverything(c, "the secret key is wrong");
        c.signAs("stranger", "worker-secret");
        refusedEverything(c, "is unknown");

        c.signAs("admin", "admin-secret");
        String id = c.send(c.message("secret"), 0).getOffsetMsgId();
        c.signAs("worker", "worker-secret");
        refusedEverything(c, "may not use the topic");
        refused("may not use the topic", () -> ReleaseScenarios.viewById(c, id));
        c.signAs("admin", "admin-secret");
        c.awaitQueue(c.queue(0), List.of("secret"));
    }

    private static void refusedEverything(Clients c, String words) throws Exception {
        refused(words, () -> c.send(c.message("single"), 0));
        refused(words, () -> c.producer().send(List.of(c.message("batch")), c.queue(0)));
        refused(words, () -> c.reader().pull(c.queue(0), "*", 0, 32));
        // A lite pull consumer only logs a refusal, so this makes its request directly.
        var lite = c.litePull();
        lite.start();
        refused(words, () -> litePull(lite, c.queue(0)));
        lite.shutdown();
    }

    private static void litePull(DefaultLitePullConsumer consumer, MessageQueue queue) throws Exception {
        Field field = DefaultLitePullConsumer.class.getDeclaredField("defaultLitePullConsumerImpl");
        field.setAccessible(true);
        Object impl = field.get(consumer);
        Method pull = Stream.of(impl.getClass().getDeclaredMethods())
            .filter(m -> m.getName().equals("pull") && m.getParameterCount() == 4).findFirst().orElseThrow();
        pull.setAccessible(true);
        Object everything = pull.getParameterTypes()[1].getConstructor(String.class, String.class).newInstance(queue.getTopic(), "*");
        pull.invoke(impl, queue, everything, 0L, 32);
    }

    private static void tls(Clients c) throws Exception {
        refused("Can not find Message Queue", () -> c.producer().fetchPublishMessageQueues("TBW102"));
        c.useTls();
        c.createTopic(2);
        Member member = c.member(c.group, "*").start();
        c.send(Clients.numbered("m", 10), 2);
        member.await(Clients.numbered("m", 10));
    }
}
