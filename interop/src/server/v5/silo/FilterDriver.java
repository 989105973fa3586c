package silo;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.broker.filter.MessageEvaluationContext;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;

/**
 * Evaluates SQL92 expressions with RocketMQ's own filter. A line of input is a Case in JSON.
 * A line of output is "-" if the expression does not compile, and otherwise has a letter
 * for each message: T, F, U for unknown, or E for an exception.
 */
public final class FilterDriver {
    private FilterDriver() {}

    private static final class Case {
        String expression;
        List<Map<String, String>> messages;
    }

    public static void main(String[] args) throws Exception {
        var gson = new Gson();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        try (var results = new PrintWriter(System.out, false, UTF_8)) {
            for (String line; (line = input.readLine()) != null; ) {
                results.println(run(gson.fromJson(line, Case.class)));
            }
        }
    }

    private static String run(Case c) {
        Expression compiled;
        try {
            compiled = FilterFactory.INSTANCE.get("SQL92").compile(c.expression);
        } catch (MQFilterException e) {
            return "-";
        }
        var letters = new StringBuilder();
        for (var properties : c.messages) {
            try {
                Object result = compiled.evaluate(new MessageEvaluationContext(properties));
                letters.append(result == null ? 'U' : (Boolean) result ? 'T' : 'F');
            } catch (Exception e) {
                letters.append('E');
            }
        }
        return letters.toString();
    }
}
