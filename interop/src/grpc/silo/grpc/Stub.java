package silo.grpc;

import apache.rocketmq.v2.ClientType;
import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.Encoding;
import apache.rocketmq.v2.FilterExpression;
import apache.rocketmq.v2.FilterType;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.MessageQueue;
import apache.rocketmq.v2.MessagingServiceGrpc;
import apache.rocketmq.v2.ReceiveMessageRequest;
import apache.rocketmq.v2.Resource;
import apache.rocketmq.v2.SendMessageRequest;
import apache.rocketmq.v2.Settings;
import apache.rocketmq.v2.Subscription;
import apache.rocketmq.v2.SystemProperties;
import apache.rocketmq.v2.TelemetryCommand;
import java.io.Closeable;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.rocketmq.shaded.com.google.protobuf.ByteString;
import org.apache.rocketmq.shaded.com.google.protobuf.Duration;
import org.apache.rocketmq.shaded.io.grpc.Channel;
import org.apache.rocketmq.shaded.io.grpc.ClientInterceptors;
import org.apache.rocketmq.shaded.io.grpc.ManagedChannel;
import org.apache.rocketmq.shaded.io.grpc.ManagedChannelBuilder;
import org.apache.rocketmq.shaded.io.grpc.Metadata;
import org.apache.rocketmq.shaded.io.grpc.stub.MetadataUtils;
import org.apache.rocketmq.shaded.io.grpc.stub.StreamObserver;
import silo.client.Check;

/** Calls the client's generated stubs, for what its API refuses by itself or does not show. */
final class Stub implements Closeable {
    private final ManagedChannel connection;
    private final Channel channel;
    private final Resource topic;

    Stub(String endpoint, String topic) {
        var metadata = new Metadata();
        metadata.put(Metadata.Key.of("x-mq-client-id", Metadata.ASCII_STRING_MARSHALLER), UUID.randomUUID().toString());
        metadata.put(Metadata.Key.of("x-mq-language", Metadata.ASCII_STRING_MARSHALLER), "JAVA");
        this.connection = ManagedChannelBuilder.forTarget(endpoint).usePlaintext().build();
        this.channel = ClientInterceptors.intercept(connection, MetadataUtils.newAttachHeadersInterceptor(metadata));
        this.topic = named(topic);
    }

    private static Resource named(String name) {
        return Resource.newBuilder().setName(name).build();
    }

    private MessagingServiceGrpc.MessagingServiceBlockingStub calls() {
        return MessagingServiceGrpc.newBlockingStub(channel).withDeadlineAfter(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
    }

    Code send(byte[] body, Consumer<SystemProperties.Builder> fill) {
        var properties = SystemProperties.newBuilder().setMessageId(UUID.randomUUID().toString()).setBodyEncoding(Encoding.IDENTITY);
        fill.accept(properties);
        var message = Message.newBuilder().setTopic(topic).setBody(ByteString.copyFrom(body)).setSystemProperties(properties);
        return calls().sendMessage(SendMessageRequest.newBuilder().addMessages(message).build()).getStatus().getCode();
    }

    /** Joins the group, and polls once. */
    List<Message> receive(String group) throws Exception {
        join(group);
        var queue = MessageQueue.newBuilder().setTopic(topic).setId(-1);
        queue.getBrokerBuilder().setName("broker-a");
        var request = ReceiveMessageRequest.newBuilder().setGroup(named(group)).setMessageQueue(queue).setBatchSize(32)
            .setFilterExpression(FilterExpression.newBuilder().setType(FilterType.TAG).setExpression("*"))
            .setInvisibleDuration(Duration.newBuilder().setSeconds(Clients.LONG.toSeconds()))
            .setLongPollingTimeout(Duration.newBuilder().setSeconds(20));
        List<Message> all = new ArrayList<>();
        calls().receiveMessage(request.build()).forEachRemaining(response -> {
            if (response.hasStatus()) {
                Check.equal("status", response.getStatus().getCode(), Code.OK);
            } else if (response.hasMessage()) {
                all.add(response.getMessage());
            }
        });
        return all;
    }

    private void join(String group) throws Exception {
        var answer = new CompletableFuture<TelemetryCommand>();
        var settings = Settings.newBuilder().setClientType(ClientType.SIMPLE_CONSUMER).setSubscription(Subscription.newBuilder().setGroup(named(group)));
        MessagingServiceGrpc.newStub(channel).telemetry(new StreamObserver<>() {
            @Override
            public void onNext(TelemetryCommand command) {
                answer.complete(command);
            }

            @Override
            public void onError(Throwable e) {
                answer.completeExceptionally(e);
            }

            @Override
            public void onCompleted() {
                answer.cancel(false);
            }
        }).onNext(TelemetryCommand.newBuilder().setSettings(settings).build());
        Check.equal("status", answer.get(Check.PATIENCE_MILLIS, TimeUnit.MILLISECONDS).getStatus().getCode(), Code.OK);
    }

    @Override
    public void close() {
        connection.shutdownNow();
    }
}
