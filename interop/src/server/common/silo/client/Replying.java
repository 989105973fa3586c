package silo.client;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.client.Check.PATIENCE_MILLIS;
import static silo.client.Check.equal;
import static silo.client.Check.refused;
import static silo.client.Clients.body;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** Request and reply. */
final class Replying {
    static final Map<String, ClientDriver.Scenario> ALL = Map.of("requestReply", Replying::requestReply, "lateReply", Replying::lateReply);

    private Replying() {}

    private static void requestReply(Clients c) throws Exception {
        c.createTopic(1);
        DefaultMQProducer responder = c.producer(), requester = c.requester();
        var unanswered = new CompletableFuture<Message>();
        c.member(c.group, "*").start(m -> {
            try {
                responder.send(MessageUtil.createReplyMessage(m, ("re: " + body(m)).getBytes(UTF_8)));
            } catch (Exception e) {
                unanswered.completeExceptionally(e);
            }
            return true;
        });

        Message answer = requester.request(c.message("sync"), PATIENCE_MILLIS);
        equal("the reply", List.of(body(answer), answer.getTopic()), List.of("re: sync", "DefaultCluster_REPLY_TOPIC"));
        Check.that(answer.getProperty("PUSH_REPLY_TIME") != null, "the reply has the time of its push");

        String compressed = "async ".repeat(10_000);
        equal("a large reply", body(await(requestAsync(requester, c.message(compressed), PATIENCE_MILLIS))), "re: " + compressed);
        unanswered.getNow(null);
    }

    private static void lateReply(Clients c) throws Exception {
        c.createTopic(1);
        DefaultMQProducer requester = c.requester();
        requester.send(c.message("first"), c.queue(0)); // so that the requests are sent within their time
        refused("wait reply message timeout", () -> requester.request(c.message("sync"), 5000));
        refused("request timeout", () -> await(requestAsync(requester, c.message("async"), 5000)));

        // The client confirms a reply that nobody waits for.
        Message reply = MessageUtil.createReplyMessage(c.awaitQueue(c.queue(0), List.of("first", "sync", "async")).get(1), "late".getBytes(UTF_8));
        equal("status", c.producer().send(reply).getSendStatus(), SendStatus.SEND_OK);
        reply.getProperties().put("REPLY_TO_CLIENT", "gone");
        refused("no producer with the client id \"gone\"", () -> c.producer().send(reply));
    }

    private static Message await(CompletableFuture<Message> answer) throws Exception {
        return answer.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
    }

    private static CompletableFuture<Message> requestAsync(DefaultMQProducer requester, Message request, long timeoutMillis) throws Exception {
        var answer = new CompletableFuture<Message>();
        requester.request(request, new RequestCallback() {
            @Override
            public void onSuccess(Message m) {
                if (m != null) { // RocketMQ 5 also calls this once the request is sent
                    answer.complete(m);
                }
            }

            @Override
            public void onException(Throwable e) {
                answer.completeExceptionally(e);
            }
        }, timeoutMillis);
        return answer;
    }
}
