package silo.grpc;

import apache.rocketmq.v2.MQDomain;
import apache.rocketmq.v2.MQService;
import java.io.IOException;
import org.apache.rocketmq.shaded.com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import org.apache.rocketmq.shaded.com.google.protobuf.Duration;
import org.apache.rocketmq.shaded.com.google.protobuf.Timestamp;

/** Writes the client's description of MessagingService, with all that it imports, to standard output. */
public final class Descriptors {
    private Descriptors() {}

    public static void main(String[] args) throws IOException {
        FileDescriptorSet.newBuilder()
            .addFile(Duration.getDescriptor().getFile().toProto())
            .addFile(Timestamp.getDescriptor().getFile().toProto())
            .addFile(MQDomain.getDescriptor().toProto())
            .addFile(MQService.getDescriptor().toProto())
            .build().writeTo(System.out);
        System.out.flush();
    }
}
