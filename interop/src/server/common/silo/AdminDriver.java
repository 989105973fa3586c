package silo;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.acl.common.AclUtils;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;
import org.apache.rocketmq.tools.monitor.DefaultMonitorListener;
import org.apache.rocketmq.tools.monitor.MonitorConfig;
import org.apache.rocketmq.tools.monitor.MonitorService;
import org.apache.rocketmq.tools.monitor.UndoneMsgs;

/**
 * Runs mqadmin's main method many times in one JVM, beside the clients that give it something to show. Each line of
 * input is a JSON array: an operation, a name server's address, and arguments. The answer is what that printed, as a
 * JSON string. The clients sign with mqadmin's credentials, if conf/tools.yml has any.
 */
public final class AdminDriver {
    private final Map<String, DefaultMQProducer> producers = new HashMap<>();
    private final Map<String, DefaultMQPushConsumer> consumers = new HashMap<>();
    private final Map<String, List<String>> received = new HashMap<>();
    private final Map<String, Traffic> traffic = new HashMap<>();

    public static void main(String[] args) throws Exception {
        PrintStream answers = System.out;
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        System.setErr(System.out);
        Gson gson = new Gson();
        AdminDriver driver = new AdminDriver();
        Thread main = Thread.currentThread();
        Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(() -> {
            hastenShutdown(main);
            endRounds(main);
        }, 0, 20, TimeUnit.MILLISECONDS);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; printed.reset()) {
            List<String> words = List.of(gson.fromJson(line, String[].class));
            Thread.interrupted(); // endRounds may have come twice
            try {
                driver.run(words.get(0), words.get(1), words.subList(2, words.size()));
            } catch (Exception e) {
                e.printStackTrace();
            }
            answers.println(gson.toJson(printed.toString(StandardCharsets.UTF_8)));
        }
        System.exit(0);
    }

    private void run(String op, String namesrv, List<String> args) throws Exception {
        switch (op) {
            case "mqadmin" -> mqadmin(args);
            case "subcommands" -> listSubcommands();
            case "monitor" -> monitor(namesrv);
            case "send" -> send(namesrv, args.get(0), Integer.parseInt(args.get(1)), args.get(2), args.get(3), args.get(4));
            case "consume" -> consume(namesrv, args.get(0), args.get(1), args.get(2), args.get(3));
            case "received" -> System.out.print(String.join(" ", received.get(args.get(0))));
            case "commit" -> consumers.get(args.get(0)).getDefaultMQPushConsumerImpl().persistConsumerOffset();
            case "stop" -> consumers.remove(args.get(0)).shutdown();
            case "close" -> producers.remove(namesrv).shutdown();
            case "openTraffic" -> traffic.put(args.get(0), new Traffic(namesrv, args.get(0)));
            case "produceTraffic" -> traffic.get(args.get(0)).produce(Integer.parseInt(args.get(1)), Integer.parseInt(args.get(2)));
            case "haltTraffic" -> traffic.get(args.get(0)).halt();
            case "consumeTraffic" -> traffic.get(args.get(0)).consume();
            case "reportTraffic" -> System.out.print(traffic.get(args.get(0)).report());
            case "closeTraffic" -> traffic.remove(args.get(0)).close();
            default -> throw new IllegalArgumentException("no operation " + op);
        }
    }

    private static List<?> subcommands() throws Exception {
        Field field = Arrays.stream(MQAdminStartup.class.getDeclaredFields()).filter(f -> f.getType() == List.class).findFirst().orElseThrow();
        field.setAccessible(true);
        return (List<?>) field.get(null);
    }

    private static void mqadmin(List<String> args) throws Exception {
        // Some commands keep a client that they have shut down. Each run must make its commands anew.
        subcommands().clear();
        MQAdminStartup.main(args.toArray(String[]::new));
    }

    private static void listSubcommands() throws Exception {
        subcommands().clear();
        MQAdminStartup.initCommand();
        subcommands().forEach(command -> System.out.println(((SubCommand) command).commandName()));
    }

    /** Runs one round of startMonitoring, which itself starts after 20 seconds, never ends, and reports only to a log. */
    private static void monitor(String namesrv) throws Exception {
        MonitorConfig config = new MonitorConfig();
        config.setNamesrvAddr(namesrv);
        MonitorService service = new MonitorService(config, new DefaultMonitorListener() {
            @Override
            public void reportUndoneMsgs(UndoneMsgs undone) {
                System.out.println(undone);
            }
        }, credentials());
        service.start();
        try {
            service.doMonitorWork();
        } finally {
            service.shutdown();
            Field timer = MonitorService.class.getDeclaredField("scheduledExecutorService");
            timer.setAccessible(true);
            ((ExecutorService) timer.get(service)).shutdownNow();
        }
    }

    /** clusterRT sleeps between its rounds, and never ends. This ends it after the first. */
    private static void endRounds(Thread main) {
        StackTraceElement[] stack = main.getStackTrace();
        int caller = 0;
        while (caller < stack.length && stack[caller].getClassName().equals("java.lang.Thread")) {
            caller++;
        }
        if (caller > 0 && caller < stack.length && stack[0].getMethodName().startsWith("sleep") && stack[caller].getClassName().endsWith("SendMsgRTCommand")) {
            main.interrupt();
        }
    }

    /** A 5.x client that has done its work waits for an idle thread to end a poll of 3 seconds. This ends the poll. */
    private static void hastenShutdown(Thread main) {
        if (Arrays.stream(main.getStackTrace()).noneMatch(
                frame -> frame.getClassName().endsWith(".NettyRemotingClient") && frame.getMethodName().equals("shutdown"))) {
            return;
        }
        Thread[] threads = new Thread[Thread.activeCount() + 16];
        int count = Thread.enumerate(threads);
        for (Thread thread : Arrays.asList(threads).subList(0, count)) {
            if (thread.getName().equals("NettyEventExecutor") && thread.getState() == Thread.State.TIMED_WAITING) {
                thread.interrupt();
            }
        }
    }

    private static RPCHook credentials() {
        return AclUtils.getAclRPCHook(System.getProperty("rocketmq.home.dir") + "/conf/tools.yml");
    }

    private void send(String namesrv, String topic, int queue, String tag, String key, String body) throws Exception {
        DefaultMQProducer producer = producers.get(namesrv);
        if (producer == null) {
            producer = new DefaultMQProducer("senders", credentials());
            producer.setNamesrvAddr(namesrv);
            producer.setInstanceName("sender" + System.nanoTime());
            producer.setSendMsgTimeout(30_000);
            producer.start();
            producers.put(namesrv, producer);
        }
        Message message = new Message(topic, tag, key, body.getBytes(StandardCharsets.UTF_8));
        SendResult result = producer.send(message, new MessageQueue(topic, "broker-a", queue));
        System.out.print(result.getSendStatus() + " " + result.getOffsetMsgId() + " " + result.getMsgId());
    }

    private void consume(String namesrv, String group, String topic, String tags, String model) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, credentials(), new AllocateMessageQueueAveragely());
        consumer.setNamesrvAddr(namesrv);
        consumer.setInstanceName(group);
        // The two releases keep this type in different packages.
        consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), model));
        consumer.subscribe(topic, tags);
        List<String> bodies = new CopyOnWriteArrayList<>();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(m -> bodies.add(new String(m.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        consumers.put(group, consumer);
        received.put(group, bodies);
        System.out.print(consumer.buildMQClientId());
    }
}
