package silo;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.UnknownHostException;
import java.nio.ByteBuffer;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageExtBatch;

/** A message as JSON: the twin of Go's rocketmq.Message. */
final class Msg {
    String topic;
    int queueId;
    String body = "";
    Map<String, String> properties = Map.of();
    int flag;
    int sysFlag;
    long bornTimestamp;
    String bornHost = "127.0.0.1:40000";
    String storeHost = "127.0.0.1:10911";
    int reconsumeTimes;
    long preparedOffset;

    long queueOffset;
    long logOffset;
    int size;
    long storeTimestamp;
    String id;

    /** Decodes a stored record with RocketMQ's decoder, checking the body's CRC and leaving it compressed. */
    static Msg decode(ByteBuffer record) {
        MessageExt in = MessageDecoder.decode(record, true, false);
        if (in == null) {
            throw new IllegalStateException("RocketMQ cannot decode a record");
        }
        if (in.getBody() != null && UtilAll.crc32(in.getBody()) != in.getBodyCRC()) {
            throw new IllegalStateException("wrong body CRC at log offset " + in.getCommitLogOffset());
        }
        Msg out = new Msg();
        out.topic = in.getTopic();
        out.queueId = in.getQueueId();
        out.body = in.getBody() == null ? null : Base64.getEncoder().encodeToString(in.getBody());
        out.properties = in.getProperties();
        out.flag = in.getFlag();
        out.sysFlag = in.getSysFlag();
        out.bornTimestamp = in.getBornTimestamp();
        out.bornHost = format(in.getBornHost());
        out.storeHost = format(in.getStoreHost());
        out.reconsumeTimes = in.getReconsumeTimes();
        out.preparedOffset = in.getPreparedTransactionOffset();
        out.queueOffset = in.getQueueOffset();
        out.logOffset = in.getCommitLogOffset();
        out.size = in.getStoreSize();
        out.storeTimestamp = in.getStoreTimestamp();
        out.id = in.getMsgId();
        return out;
    }

    Release.Inner toSingle() throws UnknownHostException {
        var out = new Release.Inner();
        fillEnvelope(out);
        fillContent(out);
        out.setPreparedTransactionOffset(preparedOffset);
        out.setPropertiesString(MessageDecoder.messageProperties2String(out.getProperties()));
        return out;
    }

    /** Makes a batch, in which the first message gives the fields that all share. */
    static MessageExtBatch toBatch(List<Msg> messages) throws UnknownHostException {
        var out = new MessageExtBatch();
        messages.get(0).fillEnvelope(out);
        MessageAccessor.setProperties(out, new HashMap<>());
        out.setBody(MessageDecoder.encodeMessages(
            messages.stream().map(m -> m.fillContent(new Message())).toList()));
        return out;
    }

    private Message fillContent(Message out) {
        out.setBody(Base64.getDecoder().decode(body));
        out.setFlag(flag);
        MessageAccessor.setProperties(out, new HashMap<>(properties));
        return out;
    }

    private void fillEnvelope(MessageExt out) throws UnknownHostException {
        out.setTopic(topic);
        out.setQueueId(queueId);
        out.setSysFlag(sysFlag);
        out.setBornTimestamp(bornTimestamp);
        out.setBornHost(parse(bornHost));
        out.setStoreHost(parse(storeHost));
        out.setReconsumeTimes(reconsumeTimes);
    }

    private static SocketAddress parse(String text) throws UnknownHostException {
        int colon = text.lastIndexOf(':');
        return new InetSocketAddress(
            InetAddress.getByName(text.substring(0, colon)), Integer.parseInt(text.substring(colon + 1)));
    }

    private static String format(SocketAddress address) {
        var socket = (InetSocketAddress) address;
        String host = socket.getAddress().getHostAddress();
        return (host.contains(":") ? "[" + host + "]" : host) + ":" + socket.getPort();
    }
}
