"""What the tests do with the client. scenarios_test.go says how each broker is prepared."""

import random
import threading
import time
from dataclasses import replace

from clients import (
    MIN_INVISIBLE_SECONDS,
    PATIENCE_SECONDS,
    Clients,
    Listener,
    bodies,
    consume,
    equal,
    receive,
    refused,
    takes,
)
from grpc import RpcError
from rocketmq import (
    Credentials,
    FilterExpression,
    LitePushConsumer,
    LiteSimpleConsumer,
    Message,
    Producer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType, MessageType

# Well below the minute for which a push consumer's messages are hidden at first.
SOON_SECONDS = 15
WORKER = Credentials("worker", "worker-secret")


class Checker(TransactionChecker):
    """Resolves a transaction as its body says, but is unsure the first time that it is asked."""

    def __init__(self) -> None:
        self.asked: "list[Message]" = []
        self.answered = threading.Semaphore(0)

    def check(self, message: Message) -> TransactionResolution:
        self.asked.append(message)
        if [m.body for m in self.asked].count(message.body) == 1:
            return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
        self.answered.release()
        return TransactionResolution.COMMIT if message.body == b"commit" else TransactionResolution.ROLLBACK


def defaults(c: Clients) -> None:
    """One topic that nobody made takes each type of message."""
    c = replace(c, timeout_seconds=3)
    listener = Listener()
    c.push_consumer(listener)
    producer = c.producer(Checker())
    producer.send(c.message("normal"))
    producer.send_async(c.message("async")).result()
    producer.send(c.message("fifo", message_group="g"))
    producer.send(c.message("delayed", delivery_timestamp=int(time.time()) + 2))
    producer.send(c.message("priority", priority=1))
    transaction = producer.begin_transaction()
    producer.send(c.message("commit"), transaction)
    transaction.commit()
    equal(
        {m.body.decode(): m.message_type for m in listener.take(6)},
        {
            "normal": MessageType.NORMAL,
            "async": MessageType.NORMAL,
            "fifo": MessageType.FIFO,
            "delayed": MessageType.DELAY,
            "priority": MessageType.PRIORITY,
            "commit": MessageType.TRANSACTION,
        },
    )


def fields(c: Clients) -> None:
    properties = {"région": "北京", "a b": "c=d"}
    message = c.message(bytes(range(256)), properties, tag="paid", keys="order-17")
    message.keys = "customer-4"
    start = int(time.time())
    receipt = c.producer().send(message)
    (got,) = consume(c.consumer(), 1)
    equal((got.topic, got.message_id, got.body), (c.name, receipt.message_id, message.body))
    equal((got.tag, got.keys, got.properties), ("paid", {"order-17", "customer-4"}, properties))
    equal((got.born_host, got.delivery_attempt), ("127.0.0.1", 1))
    assert start <= got.born_timestamp / 1000 <= time.time(), got.born_timestamp


def topics(c: Clients) -> None:
    names = [f"{c.name}-{n}" for n in range(4)]
    producer = Producer(c.config(), names)
    consumer = SimpleConsumer(c.config(), c.name, {name: FilterExpression() for name in names})
    with takes(at_most=SOON_SECONDS):
        producer.startup()
        consumer.startup()
    for name in names:
        producer.send(c.message(name, topic=name))
    equal(sorted(m.topic for m in consume(consumer, len(names))), names)


def large(c: Clients) -> None:
    producer, body = c.producer(), random.Random(1).randbytes(4 << 20)
    for _ in range(2):
        producer.send(c.message(body))
    equal([m.body for m in consume(c.consumer(), 2)], [body, body])
    with refused("exceeds", str(4 << 20)):
        producer.send(c.message(body + b"!"))


def compressed(c: Clients, text: str, repeats: int) -> None:
    (got,) = consume(c.consumer(), 1)
    equal((got.body.decode(), got.tag, got.keys), (text * repeats, "paid", {"order-17"}))
    equal(got.properties.get("region"), "north")


def delayed(c: Clients) -> None:
    producer, consumer, due = c.producer(), c.consumer(), int(time.time()) + 11
    receipt = producer.send(c.message("recalled", delivery_timestamp=due - 1))
    equal(producer.recall_message(c.name, receipt.recall_handle), receipt.message_id)
    producer.send(c.message("kept", delivery_timestamp=due))
    (got,) = consume(consumer, 1)
    assert time.time() >= due, "the message is early"
    equal((got.body, got.delivery_timestamp), (b"kept", due * 1000))
    with refused("handle"):
        producer.recall_message(c.name, "nonsense")
    with refused("40012"):
        producer.send(c.message("far", delivery_timestamp=due + 400 * 86400))


def priority(c: Clients) -> None:
    producer = c.producer()
    for level in (1, 3, 0, 2):
        producer.send(c.message(str(level), priority=level))
    consumer = c.consumer()
    equal([consume(consumer, 1)[0].priority for _ in range(4)], [3, 2, 1, 0])


def transactions(c: Clients) -> None:
    producer = c.producer(Checker())
    first, second = producer.begin_transaction(), producer.begin_transaction()
    producer.send(c.message("rollback"), first)
    receipt = producer.send(c.message("commit"), second)
    first.rollback()
    second.commit()
    (got,) = consume(c.consumer(), 1)
    equal((got.body, got.message_id), (b"commit", receipt.message_id))


def checkback(c: Clients) -> None:
    # The producer names no topic at its start, so the broker learns of it only from the sends.
    checker = Checker()
    producer = Producer(c.config(), checker=checker)
    producer.startup()
    sent = {}
    for body in ("rollback", "commit"):
        receipt = producer.send(c.message(body, {"region": "north"}), producer.begin_transaction())
        sent[body] = receipt.message_id
    for _ in sent:
        assert checker.answered.acquire(timeout=PATIENCE_SECONDS), f"was asked only about {bodies(checker.asked)}"
    for m in checker.asked:
        equal((m.topic, m.message_id, m.properties.get("region"), m.corrupted), (c.name, sent[m.body.decode()], "north", False))
    equal(bodies(consume(c.consumer(), 1)), ["commit"])


def invisible(c: Clients) -> None:
    c.producer().send(c.message("job"))
    consumer = c.consumer()
    (first,) = receive(consumer, 1)
    with takes(at_least=0.99, at_most=SOON_SECONDS):
        consumer.change_invisible_duration(first, 1)
        (second,) = receive(consumer, 1)
    equal((second.topic, second.message_id, second.delivery_attempt), (c.name, first.message_id, 2))
    consumer.change_invisible_duration(second, 600)
    consumer.ack(second)
    with refused("40011"):
        consumer.receive(1, MIN_INVISIBLE_SECONDS - 1)


def expiry(c: Clients) -> None:
    producer, consumer = c.producer(), c.consumer()
    for body in ("acknowledged", "extended", "expired"):
        producer.send(c.message(body))
    with takes(at_least=MIN_INVISIBLE_SECONDS - 0.01):
        held = {m.body: m for m in receive(consumer, 3, MIN_INVISIBLE_SECONDS)}
        consumer.ack(held[b"acknowledged"])
        consumer.change_invisible_duration(held[b"extended"], 300)
        (again,) = receive(consumer, 1)
    equal((again.body, again.delivery_attempt), (b"expired", 2))
    with refused("40013"):
        consumer.ack(held[b"expired"])
    consumer.ack(again)
    consumer.ack(held[b"extended"])


def tags(c: Clients) -> None:
    producer = c.producer()
    producer.send(c.message("untagged"))
    for tag in ("BB", "Aa", "other", "paid"):  # BB and Aa have the same hash
        producer.send(c.message(tag, tag=tag))
    equal(sorted(bodies(consume(c.consumer(FilterExpression("Aa || paid")), 2))), ["Aa", "paid"])


def sql(c: Clients) -> None:
    producer = c.producer()
    producer.send(c.message("no price", tag="paid"))
    for price in ("5", "cheap", "10", "15", "25"):
        producer.send(c.message(price, {"price": price}, tag="open" if price == "15" else "paid"))
    consumer = c.consumer(FilterExpression("price >= 10 AND TAGS = 'paid'", FilterType.SQL))
    equal(sorted(bodies(consume(consumer, 2))), ["10", "25"])
    consumer.subscribe(c.name, FilterExpression("price >", FilterType.SQL))
    with refused("40010"):
        receive(consumer, 1)


def retries(c: Clients) -> None:
    """The group allows two retries, each after a second."""
    producer = c.producer()
    listener = Listener(lambda m: m.body == b"flaky" and m.delivery_attempt == 2)
    c.push_consumer(listener)
    for body in ("flaky", "poison"):
        producer.send(c.message(body))
    got = listener.take(5)
    equal(
        sorted((m.body.decode(), m.delivery_attempt, m.topic) for m in got),
        [("flaky", n, c.name) for n in (1, 2)] + [("poison", n, c.name) for n in (1, 2, 3)],
    )
    times = [m.decode_message_timestamp for m in got if m.body == b"poison"]
    assert times[2] - times[0] >= 1990, f"the attempts came at {times}"


def fifo(c: Clients) -> None:
    """The group is ordered, and allows two retries."""
    producer = c.producer()
    listener = Listener(lambda m: m.body != b"b3")
    for n in range(8):
        for group in "abc":
            producer.send(c.message(f"{group}{n}", message_group=group))
    c.push_consumer(listener)
    got = listener.take(3 * 8 + 2)
    for group, numbers in {"a": "01234567", "b": "0123334567", "c": "01234567"}.items():
        equal(bodies([m for m in got if m.message_group == group]), [group + n for n in numbers])


def deadletter(c: Clients, body: str) -> None:
    reader = replace(c, name=f"{c.name}-reader")
    equal(bodies(consume(reader.consumer(topic=f"%DLQ%{c.name}"), 1)), [body])


def renewal(c: Clients, seconds: float) -> None:
    """The consumer goes on receiving while its listener works, so it would see the message again."""
    done = threading.Event()

    def work(_: Message) -> bool:
        time.sleep(seconds)
        done.set()
        return True

    listener = Listener(work)
    c.push_consumer(listener)
    c.producer().send(c.message("slow"))
    listener.take(1)
    done.wait()
    assert listener.deliveries.empty(), "the message came again while the listener had it"


def shutdown(c: Clients) -> None:
    """A consumer that shuts down finishes the message in hand, and its parked receive takes no other."""
    producer, leaving = c.producer(), threading.Event()
    listener = Listener(lambda _: leaving.wait())
    consumer = c.push_consumer(listener)
    producer.send(c.message("in hand"))
    listener.take(1)
    leaving.set()
    consumer.shutdown()
    producer.send(c.message("next"))
    with takes(at_most=SOON_SECONDS):
        equal(bodies(consume(c.consumer(), 1)), ["next"])


def hold(c: Clients) -> None:
    producer, listener = c.producer(), Listener(lambda _: threading.Event().wait())
    for body in "abc":
        producer.send(c.message(body))
    c.push_consumer(listener)
    listener.take(3)


def takeover(c: Clients) -> None:
    with takes(at_most=SOON_SECONDS):
        equal(sorted(bodies(consume(c.consumer(), 3))), ["a", "b", "c"])


def typed(c: Clients) -> None:
    """The topic's type is FIFO."""
    producer = c.producer()
    producer.send(c.message("fifo", message_group="g"))
    for wrong in (c.message("normal"), c.message("priority", priority=1)):
        with refused("type", "FIFO"):
            producer.send(wrong)
    equal(bodies(consume(c.consumer(), 1)), ["fifo"])


def lite(c: Clients) -> None:
    with refused("lite"):
        c.producer().send(c.message("lite", lite_topic="session-1"))
    for consumer in (LiteSimpleConsumer(c.name, c.config(), c.name), LitePushConsumer(c.config(), c.name, c.name, Listener())):
        consumer.startup()
        # Without the broker's settings, which a simple consumer does not wait for, it refuses by itself.
        assert consumer._init_settings_event.wait(PATIENCE_SECONDS)
        with refused("50500", "lite topics"):
            consumer.subscribe_lite("session-1")


def roundtrip(c: Clients) -> None:
    listener = Listener()
    c.push_consumer(listener)
    c.producer().send(c.message("hello"))
    equal(bodies(listener.take(1)), ["hello"])


def signed(c: Clients) -> None:
    roundtrip(replace(c, credentials=WORKER))


def denied(c: Clients) -> None:
    """The account may read the topic, but may neither send to it nor use the group."""
    worker = replace(c, credentials=WORKER)
    with refused("40100", c.name):
        worker.producer().send(c.message("hello"))
    with refused("40100", c.name):
        receive(worker.consumer(), 1)
    for credentials in (Credentials(), Credentials("worker", "wrong")):
        stranger = replace(c, name="signed", credentials=credentials)
        with refused("failed to fetch", "route"):  # the client only logs the broker's reason
            stranger.producer().send(stranger.message("hello"))


def tls(c: Clients) -> None:
    """The broker requires TLS."""
    with refused("failed to fetch", "route"):
        c.producer().send(c.message("plain"))
    roundtrip(replace(c, tls=True))


survivors: "list[tuple[Producer, SimpleConsumer, Listener]]" = []


def prekill(c: Clients) -> None:
    """Leaves clients running, and a message that was received but not acknowledged."""
    producer, listener = c.producer(), Listener()
    consumer = replace(c, name=f"{c.name}-simple").consumer(topic=c.name)
    c.push_consumer(listener)
    producer.send(c.message("acknowledged"))
    consume(consumer, 1)
    producer.send(c.message("held"))
    receive(consumer, 1, MIN_INVISIBLE_SECONDS)
    listener.take(2)
    survivors.append((producer, consumer, listener))


def postkill(c: Clients) -> None:
    producer, consumer, listener = survivors.pop()
    with takes(at_most=SOON_SECONDS):
        # A client's calls fail at once until it has connected again.
        deadline, got = time.monotonic() + SOON_SECONDS, []
        for call in (lambda: producer.send(c.message("after")), lambda: got.extend(consume(consumer, 1))):
            while True:
                try:
                    call()
                    break
                except RpcError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
        equal(bodies(listener.take(1)), ["after"])
    equal(sorted(bodies(got + consume(consumer, 1))), ["after", "held"])
