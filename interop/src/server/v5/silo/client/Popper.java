package silo.client;

import static silo.client.Check.PATIENCE_MILLIS;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** Pops and acknowledges through the client's own calls, which build and take apart the receipts. */
final class Popper {
    static final long HOUR_MILLIS = 3_600_000;
    private static final String BROKER = "broker-a";

    boolean ordered;
    String topic;

    private final String group, addr;
    private final MQClientAPIImpl api;

    Popper(Clients c) throws Exception {
        c.awaitRoute(c.topic);
        var client = Clients.instance(c.producer());
        topic = c.topic;
        group = c.group;
        addr = client.findBrokerAddrByTopic(topic);
        api = client.getMQClientAPIImpl();
    }

    /** Sends what mqadmin's setConsumeMode sends. */
    void setMode(MessageRequestMode mode) throws Exception {
        setMode(mode, 0);
    }

    void setMode(MessageRequestMode mode, int share) throws Exception {
        api.setMessageRequestMode(addr, topic, group, mode, share, PATIENCE_MILLIS);
    }

    /** Returns the ids of the queues that the broker gives a client, or null if it can't tell. */
    List<Integer> assignment(String clientId, String strategy, MessageModel model) throws Exception {
        var assigned = api.queryAssignment(addr, topic, group, clientId, strategy, model, PATIENCE_MILLIS);
        return assigned == null ? null : assigned.stream().map(a -> a.getMessageQueue().getQueueId()).sorted().toList();
    }

    CompletableFuture<List<MessageExt>> startPop(int count, long invisibleMillis, long waitMillis) throws Exception {
        var header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(count);
        header.setInvisibleTime(invisibleMillis);
        header.setPollTime(waitMillis);
        header.setBornTime(waitMillis > 0 ? System.currentTimeMillis() : 0);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setOrder(ordered);
        var popped = new CompletableFuture<List<MessageExt>>();
        api.popMessageAsync(BROKER, addr, header, waitMillis + PATIENCE_MILLIS, new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                popped.complete(result.getMsgFoundList() == null ? List.of() : result.getMsgFoundList());
            }

            @Override
            public void onException(Throwable e) {
                popped.completeExceptionally(e);
            }
        });
        return popped;
    }

    /** Returns the bodies that a pop gets without waiting. */
    List<String> popNow() throws Exception {
        return Clients.bodies(startPop(32, HOUR_MILLIS, 0).get());
    }

    /** Pops until it has that many messages. */
    List<MessageExt> pop(int count, long invisibleMillis) throws Exception {
        List<MessageExt> all = new ArrayList<>();
        Check.eventually("the number of messages popped", () -> {
            all.addAll(startPop(count - all.size(), invisibleMillis, 2000).get());
            return all.size();
        }, count);
        return all;
    }

    private static String receipt(MessageExt m) {
        return m.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private static final class Answer extends CompletableFuture<AckResult> implements AckCallback {
        @Override
        public void onSuccess(AckResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable e) {
            completeExceptionally(e);
        }
    }

    AckStatus tryAck(MessageExt m) throws Exception {
        String[] words = ExtraInfoUtil.split(receipt(m));
        var header = new AckMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(words, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(words));
        header.setOffset(ExtraInfoUtil.getQueueOffset(words));
        header.setExtraInfo(receipt(m));
        var answer = new Answer();
        api.ackMessageAsync(addr, PATIENCE_MILLIS, answer, header);
        return answer.get().getStatus();
    }

    void ack(MessageExt m) throws Exception {
        Check.equal("the ack", tryAck(m), AckStatus.OK);
    }

    void batchAck(List<MessageExt> messages) throws Exception {
        var answer = new Answer();
        api.batchAckMessageAsync(addr, PATIENCE_MILLIS, answer, topic, group, messages.stream().map(Popper::receipt).toList());
        Check.equal("the batch ack", answer.get().getStatus(), AckStatus.OK);
    }

    /** Gives the message its new receipt, if the change succeeds. */
    AckStatus tryHide(MessageExt m, long invisibleMillis) throws Exception {
        String[] words = ExtraInfoUtil.split(receipt(m));
        var header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(words, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(words));
        header.setOffset(ExtraInfoUtil.getQueueOffset(words));
        header.setExtraInfo(receipt(m));
        header.setInvisibleTime(invisibleMillis);
        var answer = new Answer();
        api.changeInvisibleTimeAsync(BROKER, addr, header, PATIENCE_MILLIS, answer);
        if (answer.get().getStatus() == AckStatus.OK) {
            m.getProperties().put(MessageConst.PROPERTY_POP_CK, answer.get().getExtraInfo());
        }
        return answer.get().getStatus();
    }

    void hide(MessageExt m, long invisibleMillis) throws Exception {
        Check.equal("the change of invisible time", tryHide(m, invisibleMillis), AckStatus.OK);
    }

    /** For a request that the client has no call for. The fields are laid over those of a pop that does not wait. */
    RemotingCommand ask(int code, Map<String, Object> fields) throws Exception {
        var request = RemotingCommand.createRequestCommand(code, null);
        Map<String, Object> usual = Map.of("consumerGroup", group, "topic", topic, "queueId", -1, "maxMsgNums", 32,
            "invisibleTime", HOUR_MILLIS, "pollTime", 0, "bornTime", 0, "initMode", ConsumeInitMode.MIN);
        List.of(usual, fields).forEach(some -> some.forEach((name, value) -> request.addExtField(name, value.toString())));
        return api.getRemotingClient().invokeSync(addr, request, PATIENCE_MILLIS);
    }

    /** Returns the group's lag, as mqadmin's consumerProgress shows it. */
    long lag() throws Exception {
        return api.getConsumeStats(addr, group, topic, PATIENCE_MILLIS).computeTotalDiff();
    }
}
