from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer

config = ClientConfiguration("127.0.0.1:9876", Credentials())
producer = Producer(config)
producer.startup()
message = Message()
message.topic, message.body = "orders", b"hello"
producer.send(message)

consumer = SimpleConsumer(config, "billing", {"orders": FilterExpression()})
consumer.startup()
for message in consumer.receive(max_message_num=1, invisible_duration=30):
    print(message.body)
    consumer.ack(message)
