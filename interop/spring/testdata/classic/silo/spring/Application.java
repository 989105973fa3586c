package silo.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.spring.Report.seen;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** Uses rocketmq-spring-boot-starter, whose client speaks the remoting protocol. */
@SpringBootApplication
public class Application {
    private static final long TIMEOUT_MILLIS = 40_000, DELAY_MILLIS = 1000;

    public static void main(String[] args) {
        Report.run(Application.class, args, context -> send(context.getBean(RocketMQTemplate.class)));
    }

    private static void send(RocketMQTemplate template) {
        // A filtered listener reads one queue, so a message that it must not get would come first.
        for (String tag : List.of("green", "red", "blue", "yellow")) {
            template.syncSend("colours:" + tag, MessageBuilder.withPayload(tag).setHeader("letters", tag.length()).build());
        }
        for (int i = 1; i <= 5; i++) {
            template.syncSendOrderly("steps", "step " + i, "one order");
        }
        template.syncSend("delayed", dueLater("by level"), TIMEOUT_MILLIS, 1);
        template.syncSendDelayTimeMills("delayed", dueLater("by timer"), DELAY_MILLIS);
        for (var state : List.of(RocketMQLocalTransactionState.ROLLBACK, RocketMQLocalTransactionState.COMMIT, RocketMQLocalTransactionState.UNKNOWN)) {
            template.sendMessageInTransaction("payments", MessageBuilder.withPayload(state.name()).build(), state);
        }
        // The form without a callback can't work with any broker: this client stops waiting as soon as its request is sent.
        template.sendAndReceive("questions", "ping", new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String reply) {
                seen("reply", reply);
            }

            @Override
            public void onException(Throwable e) {
                seen("reply", e);
            }
        }, TIMEOUT_MILLIS);
    }

    private static Message<String> dueLater(String body) {
        return MessageBuilder.withPayload(body).setHeader("due", System.currentTimeMillis() + DELAY_MILLIS).build();
    }

    private static String body(MessageExt m) {
        return new String(m.getBody(), UTF_8);
    }

    /** The client can skip the heartbeat that follows its first rebalance, and no broker serves its pulls until the next. */
    public abstract static class Listener implements RocketMQPushConsumerLifecycleListener {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setHeartbeatBrokerInterval(700);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "colours", consumerGroup = "tags", selectorExpression = "red || yellow", consumeMode = ConsumeMode.ORDERLY)
    public static class ByTags extends Listener implements RocketMQListener<String> {
        @Override
        public void onMessage(String body) {
            seen("tags", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "colours", consumerGroup = "sql", selectorType = SelectorType.SQL92,
        selectorExpression = "letters > 3 AND TAGS <> 'green'", consumeMode = ConsumeMode.ORDERLY)
    public static class BySql extends Listener implements RocketMQListener<String> {
        @Override
        public void onMessage(String body) {
            seen("sql", body);
        }
    }

    /** The starter has no setting for POP. A listener turns off rebalancing in its client, and the broker's mode then applies. */
    @Component
    @RocketMQMessageListener(topic = "colours", consumerGroup = "pop", selectorExpression = "yellow")
    public static class ByPop extends Listener implements RocketMQListener<MessageExt> {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            super.prepareStart(consumer);
            consumer.setClientRebalance(false);
        }

        @Override
        public void onMessage(MessageExt m) {
            seen("pop", body(m) + (m.getProperty(MessageConst.PROPERTY_POP_CK) == null ? " without a receipt" : ""));
        }
    }

    @Component
    @RocketMQMessageListener(topic = "steps", consumerGroup = "ordered", consumeMode = ConsumeMode.ORDERLY)
    public static class InOrder extends Listener implements RocketMQListener<String> {
        @Override
        public void onMessage(String body) {
            seen("ordered", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "delayed", consumerGroup = "delayed")
    public static class Delayed extends Listener implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt m) {
            seen(body(m).replace(' ', '-'), System.currentTimeMillis() < Long.parseLong(m.getUserProperty("due")) ? "early" : "due");
        }
    }

    @RocketMQTransactionListener
    public static class Transactions implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message m, Object state) {
            return (RocketMQLocalTransactionState) state;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message m) {
            boolean wasOpen = new String((byte[]) m.getPayload(), UTF_8).equals("UNKNOWN");
            return wasOpen ? RocketMQLocalTransactionState.COMMIT : RocketMQLocalTransactionState.UNKNOWN;
        }
    }

    @Component
    @RocketMQMessageListener(topic = "payments", consumerGroup = "transactions", consumeMode = ConsumeMode.ORDERLY)
    public static class Committed extends Listener implements RocketMQListener<String> {
        @Override
        public void onMessage(String body) {
            seen("transactions", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "questions", consumerGroup = "replies", replyTimeout = (int) TIMEOUT_MILLIS)
    public static class Replies extends Listener implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String question) {
            return question + " pong";
        }
    }
}
