"""scenarios.py SCENARIO NAMESRV_ADDR: runs one scenario on the topic of the same name."""

import os
import queue
import sys
import traceback
from typing import Callable, NamedTuple

from rocketmq.client import (
    ConsumeStatus,
    Message,
    Producer,
    PushConsumer,
    RecvMessage,
    SendStatus,
    TransactionMQProducer,
    TransactionStatus,
)
from rocketmq.exceptions import ProducerSendSyncFailed
from rocketmq.ffi import MessageModel

TOPIC, NAMESRV_ADDR = sys.argv[1:]
# Longer than the 30 seconds between the library's looks at its routes.
WAIT_SECONDS = 45


class Delivery(NamedTuple):
    body: bytes
    tag: bytes = b""
    keys: bytes = b""
    attempt: int = 0


deliveries: "queue.Queue[Delivery]" = queue.Queue()
running: "list[Producer | PushConsumer]" = []  # a client that is collected loses its callbacks


def start(client: "Producer | PushConsumer", secret: str = "") -> None:
    client.set_namesrv_addr(NAMESRV_ADDR)
    if secret:
        client.set_session_credentials("worker", secret, "ALIYUN")
    client.start()
    running.append(client)


def produce(secret: str = "", orderly: bool = False) -> Producer:
    producer = Producer(f"{TOPIC}-producers-{len(running)}", orderly=orderly)
    start(producer, secret)
    return producer


def consume(
    expression: str = "*",
    secret: str = "",
    orderly: bool = False,
    model: MessageModel = MessageModel.CLUSTERING,
    fails: Callable[[Delivery], bool] = lambda _: False,
) -> None:
    def receive(received: RecvMessage) -> ConsumeStatus:
        delivery = Delivery(received.body, received.tags, received.keys, received.reconsume_times)
        deliveries.put(delivery)
        return ConsumeStatus.RECONSUME_LATER if fails(delivery) else ConsumeStatus.CONSUME_SUCCESS

    consumer = PushConsumer(f"{TOPIC}-consumers", orderly=orderly, message_model=model)
    consumer.subscribe(TOPIC, receive, expression)
    start(consumer, secret)


def message(body: bytes, tag: bytes = b"", keys: bytes = b"") -> Message:
    made = Message(TOPIC)
    made.set_body(body)
    if tag:
        made.set_tags(tag)
    if keys:
        made.set_keys(keys)
    return made


def send(producer: Producer, body: bytes, tag: bytes = b"", keys: bytes = b"") -> None:
    expect(producer.send_sync(message(body, tag, keys)).status, SendStatus.OK)


def take(count: int) -> "list[Delivery]":
    return [deliveries.get(timeout=WAIT_SECONDS) for _ in range(count)]


def expect(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r:.1000}, want {want!r:.1000}")


def tags() -> None:
    """A backlog and then new messages arrive, filtered by tag. The library compresses the long body."""
    producer = produce()
    send(producer, b"unwanted", b"open")
    send(producer, b"backlog", b"paid", b"order-17")
    consume("paid || shipped")
    expect(take(1), [Delivery(b"backlog", b"paid", b"order-17")])
    long_body = "已付".encode() * 5000
    send(producer, long_body, b"shipped")
    expect(take(1), [Delivery(long_body, b"shipped")])
    producer.send_oneway(message(b"oneway", b"paid"))
    expect(take(1), [Delivery(b"oneway", b"paid")])


def retry() -> None:
    send(produce(), b"again")
    consume(fails=lambda delivery: delivery.attempt == 0)
    expect(take(2), [Delivery(b"again"), Delivery(b"again", attempt=1)])


def ordered() -> None:
    """An orderly consumer pulls only from queues that it has locked."""
    producer = produce(orderly=True)
    bodies = [b"%d" % i for i in range(50)]
    for body in bodies:
        expect(producer.send_orderly_with_sharding_key(message(body), "order-17").status, SendStatus.OK)
    consume(orderly=True)
    expect(take(len(bodies)), [Delivery(body) for body in bodies])


def broadcast() -> None:
    """The consumer starts at the queue's end, and does not tell when it has got there."""
    producer = produce()
    consume(model=MessageModel.BROADCASTING)
    for _ in range(WAIT_SECONDS * 10):
        send(producer, b"all")
        try:
            return expect(deliveries.get(timeout=0.1), Delivery(b"all"))
        except queue.Empty:
            pass
    raise AssertionError("no message has arrived")


def transaction() -> None:
    producer = TransactionMQProducer(f"{TOPIC}-producers", lambda _: TransactionStatus.COMMIT)
    start(producer)
    producer.send_message_in_transaction(message(b"rolled back"), lambda *_: TransactionStatus.ROLLBACK)
    producer.send_message_in_transaction(message(b"committed"), lambda *_: TransactionStatus.COMMIT)
    producer.send_message_in_transaction(message(b"checked back"), lambda *_: TransactionStatus.UNKNOWN)
    consume()
    expect(sorted(delivery.body for delivery in take(2)), [b"checked back", b"committed"])


def signed() -> None:
    send(produce("worker-secret"), b"signed")
    consume(secret="worker-secret", fails=lambda delivery: delivery.attempt == 0)
    expect(take(2), [Delivery(b"signed"), Delivery(b"signed", attempt=1)])
    try:
        send(produce("wrong-secret"), b"refused")
    except ProducerSendSyncFailed:
        return
    raise AssertionError("a send with the wrong secret key was taken")


SCENARIOS: "dict[str, Callable[[], None]]" = {f.__name__: f for f in (tags, retry, ordered, broadcast, transaction, signed)}

# os._exit, because the library's threads would call back into an interpreter that is shutting down.
try:
    SCENARIOS[TOPIC]()
except Exception:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
