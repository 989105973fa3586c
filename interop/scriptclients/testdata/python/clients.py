"""Short ways to make clients, and to check what they return."""

import queue
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Callable, Iterator, Optional

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
)

PATIENCE_SECONDS = 40
MIN_INVISIBLE_SECONDS = 10


class Listener(MessageListener):
    """Keeps each delivery, and then lets a function say whether it succeeds."""

    def __init__(self, succeeds: Callable[[Message], bool] = lambda _: True) -> None:
        self.succeeds = succeeds
        self.deliveries: "queue.Queue[Message]" = queue.Queue()

    def consume(self, message: Message) -> ConsumeResult:
        self.deliveries.put(message)
        return ConsumeResult.SUCCESS if self.succeeds(message) else ConsumeResult.FAILURE

    def take(self, count: int) -> "list[Message]":
        return [self.deliveries.get(timeout=PATIENCE_SECONDS) for _ in range(count)]


@dataclass
class Clients:
    """Makes running clients of one broker. The name is that of both the topic and the group."""

    address: str
    name: str
    credentials: Credentials = Credentials()
    tls: bool = False
    # The client's default of 3 is too short for a busy test machine, where a resend would be a duplicate.
    timeout_seconds: int = 20

    def config(self) -> ClientConfiguration:
        return ClientConfiguration(self.address, self.credentials, request_timeout=self.timeout_seconds)

    def producer(self, checker: Optional[TransactionChecker] = None) -> Producer:
        producer = Producer(self.config(), [self.name], checker, tls_enable=self.tls)
        producer.startup()
        return producer

    def consumer(self, expression: FilterExpression = FilterExpression(), topic: str = "") -> SimpleConsumer:
        consumer = SimpleConsumer(self.config(), self.name, {topic or self.name: expression}, tls_enable=self.tls)
        consumer.startup()
        return consumer

    def push_consumer(self, listener: Listener) -> PushConsumer:
        consumer = PushConsumer(self.config(), self.name, listener, {self.name: FilterExpression()}, tls_enable=self.tls)
        consumer.startup()
        return consumer

    def message(self, body: "str | bytes", properties: "Optional[dict[str, str]]" = None, **fields: object) -> Message:
        message = Message()
        message.topic, message.body = self.name, body.encode() if isinstance(body, str) else body
        for name, value in fields.items():
            setattr(message, name, value)
        for name, text in (properties or {}).items():
            message.add_property(name, text)
        return message


def receive(consumer: SimpleConsumer, count: int, invisible_seconds: int = 300) -> "list[Message]":
    messages: "list[Message]" = []
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(messages) < count:
        assert time.monotonic() < deadline, f"received only {bodies(messages)}, want {count} messages"
        messages += consumer.receive(min(count - len(messages), 32), invisible_seconds)
    assert not any(m.corrupted for m in messages), "a digest is wrong"
    return messages


def consume(consumer: SimpleConsumer, count: int) -> "list[Message]":
    messages = receive(consumer, count)
    for message in messages:
        consumer.ack(message)
    return messages


def bodies(messages: "list[Message]") -> "list[str]":
    return [m.body.decode() for m in messages]


def equal(got: object, want: object) -> None:
    assert got == want, f"got {got!r:.1000}, want {want!r:.1000}"


@contextmanager
def refused(*words: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        assert all(word.lower() in str(error).lower() for word in words), f"want a refusal with {words}"
    else:
        raise AssertionError(f"no error, want a refusal with {words}")


@contextmanager
def takes(at_least: float = 0, at_most: float = PATIENCE_SECONDS) -> Iterator[None]:
    start = time.monotonic()
    yield
    seconds = time.monotonic() - start
    assert at_least <= seconds <= at_most, f"took {seconds:.3f} s, want {at_least} to {at_most}"
