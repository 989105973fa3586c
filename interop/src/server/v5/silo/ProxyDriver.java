package silo;

import com.google.gson.Gson;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.common.utils.StartAndShutdown;
import org.apache.rocketmq.proxy.ProxyStartup;
import org.apache.rocketmq.proxy.config.ConfigurationManager;
import org.apache.rocketmq.proxy.config.ProxyConfig;
import org.apache.rocketmq.proxy.grpc.GrpcServer;
import org.apache.rocketmq.proxy.grpc.GrpcServerBuilder;
import org.apache.rocketmq.proxy.grpc.v2.GrpcMessagingApplication;
import org.apache.rocketmq.proxy.processor.MessagingProcessor;
import org.apache.rocketmq.proxy.remoting.RemotingProtocolServer;
import org.apache.rocketmq.proxy.service.cert.TlsCertificateManager;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.store.DefaultMessageStore;

/**
 * Runs a broker with its proxy in local mode. The proxy's own main listens on every interface, and has no setting
 * against that, so this class puts the same parts together and moves their listeners before they start.
 */
public final class ProxyDriver extends StoreDriver {
    private static final String LOOPBACK = "127.0.0.1";

    private BrokerController broker;

    public static void main(String[] args) throws IOException {
        new ProxyDriver().run();
    }

    @Override
    Object serve(Request r) throws Exception {
        switch (r.op()) {
            case "proxy" -> start(r.settings());
            case "stop" -> broker.shutdown();
            default -> {
                return super.serve(r);
            }
        }
        return true;
    }

    private void start(Map<String, String> settings) throws Exception {
        MessagingProcessor processor = Startup.newProcessor(writeConfig(settings));
        broker = (BrokerController) Fields.get(Fields.get(processor, "serviceManager"), "brokerController");
        var inner = (DefaultMessageStore) broker.getMessageStore();
        Servers.listenOnLoopback(broker);
        Release.replicateOnLoopback(inner);

        var certificates = new TlsCertificateManager();
        var service = GrpcMessagingApplication.create(processor);
        GrpcServer grpc = grpcOnLoopback(service, certificates);
        var remoting = new RemotingProtocolServer(processor, certificates);
        ((NettyServerConfig) Fields.get(Fields.get(remoting, "defaultRemotingServer"), "nettyServerConfig")).setBindAddress(LOOPBACK);

        broker.start();
        for (StartAndShutdown part : List.of(processor, certificates, service, grpc, remoting)) {
            part.start();
        }
        Servers.register(broker);
        store = new Store(inner);
    }

    private static GrpcServer grpcOnLoopback(GrpcMessagingApplication service, TlsCertificateManager certificates) throws Exception {
        ProxyConfig config = ConfigurationManager.getProxyConfig();
        var builder = GrpcServerBuilder.newBuilder(ProxyStartup.createServerExecutor(), config.getGrpcServerPort(), certificates);
        Fields.set(Fields.get(builder, "serverBuilder"), "listenAddresses", List.of(new InetSocketAddress(LOOPBACK, config.getGrpcServerPort())));
        return builder.addService(service).configInterceptor().build();
    }

    /** Broker and proxy each get all the settings, and ignore those of the other. */
    private static Path writeConfig(Map<String, String> settings) throws IOException {
        var all = new HashMap<>(settings);
        all.put("brokerConfigPath", ServerDriver.writeSettings(settings).toString());
        return Files.writeString(Path.of("proxy.json").toAbsolutePath(), new Gson().toJson(all));
    }

    /** Reaches the protected steps of the proxy's start. */
    private static final class Startup extends ProxyStartup {
        static MessagingProcessor newProcessor(Path config) throws Exception {
            initConfiguration(parseCommandLineArgument(new String[] {"-pm", "local", "-pc", config.toString()}));
            initThreadPoolMonitor();
            return createMessagingProcessor();
        }
    }
}
