package silo.client;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer, and what it has been given. */
@SuppressWarnings("deprecation") // the way to the consumer's queues
final class Member {
    final DefaultMQPushConsumer consumer;
    final List<MessageExt> seen = new CopyOnWriteArrayList<>();
    /** The delay level that it asks for when it fails. With 0 the broker chooses. */
    int retryLevel;

    Member(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    Member start() throws Exception {
        return start(m -> true);
    }

    Member start(Predicate<MessageExt> succeeds) throws Exception {
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            seen.addAll(messages);
            context.setDelayLevelWhenNextConsume(retryLevel);
            return succeeds.test(messages.get(0)) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        return this;
    }

    Member startOrderly(Predicate<MessageExt> succeeds) throws Exception {
        consumer.setSuspendCurrentQueueTimeMillis(10);
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            seen.addAll(messages);
            return succeeds.test(messages.get(0)) ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        });
        consumer.start();
        return this;
    }

    /** Returns the ids of the topic's queues that it consumes now. */
    List<Integer> queues(String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
            .filter(q -> q.getTopic().equals(topic)).map(MessageQueue::getQueueId).sorted().toList();
    }

    /** Stands in for the client's periodic rebalance, which the tests turn off. */
    void rebalance() {
        consumer.getDefaultMQPushConsumerImpl().getmQClientFactory().rebalanceImmediately();
    }

    /** Waits until it has been given just these bodies, in any order. */
    void await(List<String> want) throws Exception {
        Check.eventually("the messages consumed", () -> {
            rebalance();
            return Clients.sorted(Clients.bodies(seen));
        }, Clients.sorted(want));
    }
}
