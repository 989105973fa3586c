<configuration>
  <appender name="stderr" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%level %logger: %msg%n</pattern>
    </encoder>
  </appender>
  <root level="${silo.log:-ERROR}">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
