package silo.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static silo.spring.Report.seen;

import java.time.Duration;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.apache.rocketmq.client.core.RocketMQTransactionChecker;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Component;

/** Uses rocketmq-v5-client-spring-boot-starter, whose client speaks gRPC. Nothing is created for it beforehand. */
@SpringBootApplication
public class Application {
    public static void main(String[] args) {
        Report.run(Application.class, args, context -> send(context.getBean(RocketMQClientTemplate.class)));
    }

    private static void send(RocketMQClientTemplate template) throws Exception {
        template.syncSendNormalMessage("events:other", "filtered");
        template.syncSendNormalMessage("events:wanted", "normal");
        template.syncSendFifoMessage("events:wanted", "fifo", "one order");
        template.syncSendDelayMessage("events:wanted", "delayed", Duration.ofSeconds(1));
        template.sendMessageInTransaction("events:wanted", "committed").getTransaction().commit();

        template.syncSendNormalMessage("jobs", "job");
        for (MessageView m : template.receive(1, Duration.ofMinutes(1))) {
            template.ack(m);
            seen("simple", body(m));
        }
    }

    private static String body(MessageView m) {
        return UTF_8.decode(m.getBody()).toString();
    }

    @Component
    @RocketMQMessageListener(endpoints = "${rocketmq.producer.endpoints}", topic = "events", consumerGroup = "push", tag = "wanted", requestTimeout = 40)
    public static class Push implements RocketMQListener {
        @Override
        public ConsumeResult consume(MessageView m) {
            seen(body(m), "pushed");
            return ConsumeResult.SUCCESS;
        }
    }

    @RocketMQTransactionListener
    public static class Checks implements RocketMQTransactionChecker {
        @Override
        public TransactionResolution check(MessageView m) {
            return TransactionResolution.UNKNOWN;
        }
    }
}
