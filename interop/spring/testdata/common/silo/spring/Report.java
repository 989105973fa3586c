package silo.spring;

import java.util.concurrent.CountDownLatch;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ApplicationContext;

/** Tells the Go test what an application has seen. The test knows what to expect, and ends the process. */
final class Report {
    private Report() {}

    interface Sends {
        void run(ApplicationContext context) throws Exception;
    }

    static void seen(String where, Object what) {
        System.out.println("SEEN " + where + " " + what);
    }

    /** Starts an application with its listeners, and makes its sends. */
    static void run(Class<?> application, String[] args, Sends sends) {
        try {
            sends.run(SpringApplication.run(application, args));
            seen("sends", "done");
            new CountDownLatch(1).await();
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1); // the client's threads would keep the process alive
        }
    }
}
