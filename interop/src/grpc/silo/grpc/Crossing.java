package silo.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.grpc.Clients.consume;

import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.Encoding;
import java.io.ByteArrayOutputStream;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.zip.GZIPOutputStream;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import silo.client.Check;

/** Messages that one client sends and the other receives. */
final class Crossing {
    static final Map<String, Driver.Scenario> ALL = Map.of(
        "fromClassic", Crossing::fromClassic,
        "toClassic", Crossing::toClassic,
        "compressedFromClassic", Crossing::compressedFromClassic,
        "compressedToClassic", Crossing::compressedToClassic,
        "traceContext", Crossing::traceContext);

    private static final byte[] LONG_TEXT = "All happy messages are alike. ".repeat(1000).getBytes(UTF_8);
    private static final String TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

    private Crossing() {}

    private static void fromClassic(Clients c) throws Exception {
        c.create("NORMAL", 1);
        var sent = new Message(c.topic, "paid", "k1 k2", "body".getBytes(UTF_8));
        sent.putUserProperty("city", "杭州 = 1");
        MessageAccessor.putProperty(sent, MessageConst.PROPERTY_SHARDING_KEY, "order-1");
        long before = System.currentTimeMillis();
        SendResult result = c.classic().producer(c.topic).send(sent);

        MessageView m = consume(c.simple(), 1).get(0);
        Check.equal("body", Clients.body(m), "body");
        Check.equal("id", m.getMessageId().toString(), result.getMsgId());
        Check.equal("tag", m.getTag(), Optional.of("paid"));
        Check.equal("keys", Set.copyOf(m.getKeys()), Set.of("k1", "k2"));
        Check.equal("message group", m.getMessageGroup(), Optional.of("order-1"));
        Check.equal("properties", m.getProperties(), Map.of("city", "杭州 = 1", MessageConst.PROPERTY_SHARDING_KEY, "order-1"));
        Check.equal("born host", m.getBornHost(), "127.0.0.1");
        Check.that(before <= m.getBornTimestamp() && m.getBornTimestamp() <= System.currentTimeMillis(), "the born time is the send's");
    }

    private static void toClassic(Clients c) throws Exception {
        c.create("FIFO", 1);
        SendReceipt receipt = c.producer().send(
            c.message("body").setTag("paid").setKeys("k1", "k2").setMessageGroup("order-1").addProperty("city", "杭州 = 1").build());
        MessageExt m = c.classic().await(c.topic, 1).get(0);
        Check.equal("body", new String(m.getBody(), UTF_8), "body");
        Check.equal("id", m.getMsgId(), receipt.getMessageId().toString());
        Check.equal("tag", m.getTags(), "paid");
        Check.equal("keys", m.getKeys(), "k1 k2");
        Check.equal("sharding key", m.getProperty(MessageConst.PROPERTY_SHARDING_KEY), "order-1");
        Check.equal("city", m.getUserProperty("city"), "杭州 = 1");
        Check.equal("reconsume times", m.getReconsumeTimes(), 0);
        Check.equal("born time", m.getBornTimestamp(), consume(c.simple(), 1).get(0).getBornTimestamp());

        DefaultMQProducer finder = c.classic().producer(c.topic);
        Check.equal("found by key", finder.queryMessage(c.topic, "k2", 8, 0, Long.MAX_VALUE).getMessageList().get(0).getMsgId(), m.getMsgId());
    }

    private static void compressedFromClassic(Clients c) throws Exception {
        c.create("NORMAL", 1);
        DefaultMQProducer producer = c.classic().producer(c.topic);
        for (CompressionType codec : CompressionType.values()) {
            producer.setCompressType(codec);
            producer.send(new Message(c.topic, codec.name(), LONG_TEXT));
        }
        int count = CompressionType.values().length;
        for (MessageExt stored : c.classic().await(c.topic, count)) {
            Check.that(stored.getStoreSize() < LONG_TEXT.length / 2, stored.getTags() + " has compressed the body");
        }
        for (MessageView m : consume(c.simple(), count)) {
            wantLongText(m);
        }
    }

    /** The Java client does not compress, but the protocol lets a client do so. Under RocketMQ, the classic client can't read such a body. */
    private static void compressedToClassic(Clients c) throws Exception {
        c.create("NORMAL", 1);
        var zipped = new ByteArrayOutputStream();
        try (var out = new GZIPOutputStream(zipped)) {
            out.write(LONG_TEXT);
        }
        Check.equal("status", c.stub().send(zipped.toByteArray(), p -> p.setBodyEncoding(Encoding.GZIP).setTag("GZIP")), Code.OK);
        wantLongText(consume(c.simple(), 1).get(0));
        Check.that(Arrays.equals(c.classic().await(c.topic, 1).get(0).getBody(), LONG_TEXT), "the classic client has the body whole");
    }

    private static void wantLongText(MessageView m) {
        Check.that(Arrays.equals(Clients.bytes(m), LONG_TEXT) && !((MessageViewImpl) m).isCorrupted(), "the body of " + m.getTag() + " is whole");
    }

    /** The client's API does not show this field; tracing agents fill it. */
    private static void traceContext(Clients c) throws Exception {
        c.create("NORMAL", 1);
        Stub stub = c.stub();
        Check.equal("status", stub.send(new byte[1], p -> p.setTraceContext(TRACE)), Code.OK);
        var classic = new Message(c.topic, new byte[1]);
        MessageAccessor.putProperty(classic, MessageConst.PROPERTY_TRACE_CONTEXT, TRACE);
        c.classic().producer(c.topic).send(classic);

        Check.equal("for the classic client", c.classic().await(c.topic, 2).stream().map(m -> m.getProperty(MessageConst.PROPERTY_TRACE_CONTEXT)).toList(), List.of(TRACE, TRACE));
        Check.equal("over gRPC", stub.receive(c.group).stream().map(m -> m.getSystemProperties().getTraceContext()).toList(), List.of(TRACE, TRACE));
    }
}
