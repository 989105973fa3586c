// What the tests do with the client. scenarios_test.go says how each broker is prepared.
'use strict';

const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const { hostname } = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');
const { FilterExpression, LitePushConsumerImpl, Producer, SimpleConsumer } = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');
const { Listener, bodies, consume, receive, refused, started, takes, until } = require('./clients');

/** @typedef {import('./clients').Clients} Clients */
/** @typedef {import('rocketmq-client-nodejs').MessageView} MessageView */

/** @type {(got: unknown, want: unknown) => void} */
const equal = assert.deepEqual;
const MIN_INVISIBLE_MILLIS = 10_000;
// Well below the minute for which a push consumer's messages are hidden at first.
const SOON = { atMost: 15_000 };
const WORKER = { sessionCredentials: { accessKey: 'worker', accessSecret: 'worker-secret' } };

/** Resolves a transaction as its body says, but is unsure the first time that it is asked. */
class Checker {
  /** @type {MessageView[]} */
  asked = [];
  /** @type {Set<string>} */
  answered = new Set();

  /** @param {MessageView} message */
  async check(message) {
    const body = message.body.toString();
    const first = !bodies(this.asked).includes(body);
    this.asked.push(message);
    if (first) return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
    this.answered.add(body);
    return body === 'commit' ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
  }
}

/**
 * One topic that nobody made takes each type of message.
 * @param {Clients} c
 */
async function defaults(c) {
  c = c.with(c.name, { requestTimeout: undefined });
  const listener = new Listener();
  await c.pushConsumer(listener);
  const producer = await c.producer(new Checker());
  await producer.send(c.message('normal'));
  await producer.send(c.message('fifo', { messageGroup: 'g' }));
  await producer.send(c.message('delayed', { delay: 1000 }));
  await producer.send(c.message('priority', { priority: 1 }));
  const transaction = producer.beginTransaction();
  await producer.send(c.message('commit'), transaction);
  await transaction.commit();
  equal(bodies(await listener.take(5)).sort(), ['commit', 'delayed', 'fifo', 'normal', 'priority']);
}

/** @param {Clients} c */
async function fields(c) {
  const properties = new Map([['région', '北京'], ['a b', 'c=d']]);
  const keys = ['order-17', 'customer-4'];
  const body = Buffer.from(Array.from({ length: 256 }, (_, n) => n));
  const start = Date.now();
  const receipt = await (await c.producer()).send(c.message(body, { tag: 'paid', keys, properties }));
  const [got] = await consume(await c.consumer(), 1);
  equal([got.topic, got.messageId, got.offset, got.body], [c.name, receipt.messageId, receipt.offset, body]);
  equal([got.tag, got.keys, got.properties], ['paid', keys, properties]);
  equal([got.bornHost, got.deliveryAttempt], [hostname(), 1]);
  assert(start <= Number(got.bornTimestamp) && Number(got.bornTimestamp) <= Date.now(), `born at ${got.bornTimestamp}`);
}

/**
 * The client misses settings that come before the last of its routes.
 * @param {Clients} c
 */
async function topics(c) {
  const names = [0, 1, 2, 3].map(n => `${c.name}-${n}`);
  const producer = new Producer({ ...c.options, topics: names });
  const consumer = new SimpleConsumer({ ...c.options, consumerGroup: c.name, subscriptions: new Map(names.map(name => [name, '*'])) });
  await takes(SOON, () => Promise.all([started(producer), started(consumer)]));
  for (const topic of names) await producer.send(c.message(topic, { topic }));
  equal(bodies(await consume(consumer, names.length)).sort(), names);
}

/** @param {Clients} c */
async function large(c) {
  const producer = await c.producer();
  const full = randomBytes(4 << 20);
  // The client's gRPC library receives at most 4 MiB, which includes a message's other fields.
  // So a body of that size can come only if the broker can compress it.
  const sent = [full.subarray(1 << 10), Buffer.alloc(full.length, 'text ')];
  for (const body of sent) await producer.send(c.message(body));
  const got = (await consume(await c.consumer(), 2)).sort((a, b) => a.body.length - b.body.length);
  assert(got.every((m, i) => m.body.equals(sent[i])), 'a body has changed');
  await producer.send(c.message(full, { topic: `${c.name}-unread` }));
  await refused(producer.send(c.message(Buffer.alloc(full.length + 1))), 'exceeds', `${full.length}`);
}

/**
 * @param {Clients} c
 * @param {string} text
 * @param {number} repeats
 */
async function compressed(c, text, repeats) {
  const [got] = await consume(await c.consumer(), 1);
  equal([got.body.toString(), got.tag, got.keys], [text.repeat(repeats), 'paid', ['order-17']]);
  equal(got.properties.get('region'), 'north');
}

/** @param {Clients} c */
async function delayed(c) {
  const [producer, consumer] = [await c.producer(), await c.consumer()];
  const due = Date.now() + 11_000;
  const receipt = await producer.send(c.message('recalled', { deliveryTimestamp: new Date(due - 1000) }));
  equal((await producer.recallMessage(c.name, receipt.recallHandle)).messageId, receipt.messageId);
  await producer.send(c.message('kept', { deliveryTimestamp: new Date(due) }));
  const [got] = await consume(consumer, 1);
  assert(Date.now() >= due, 'the message is early');
  equal([got.body.toString(), got.deliveryTimestamp], ['kept', new Date(due)]);
  await refused(producer.recallMessage(c.name, 'nonsense'), 'handle');
  await refused(producer.send(c.message('far', { delay: 400 * 86_400_000 })), '40012');
}

/**
 * The client takes priority 0 for a normal message, which it does not send to this topic.
 * @param {Clients} c
 */
async function priority(c) {
  const producer = await c.producer();
  for (const level of [1, 3, 2]) await producer.send(c.message(`${level}`, { priority: level }));
  const consumer = await c.consumer();
  for (const level of [3, 2, 1]) equal((await consume(consumer, 1))[0].priority, level);
}

/** @param {Clients} c */
async function transactions(c) {
  const producer = await c.producer(new Checker());
  const [first, second] = [producer.beginTransaction(), producer.beginTransaction()];
  await producer.send(c.message('rollback'), first);
  const receipt = await producer.send(c.message('commit'), second);
  await first.rollback();
  await second.commit();
  const [got] = await consume(await c.consumer(), 1);
  equal([got.body.toString(), got.messageId], ['commit', receipt.messageId]);
}

/** @param {Clients} c */
async function checkback(c) {
  // The producer names another topic at its start, so the broker learns of this one only from the sends.
  const checker = new Checker();
  const producer = await c.with(`${c.name}-other`).producer(checker);
  /** @type {Record<string, string>} */
  const sent = {};
  for (const body of ['rollback', 'commit']) {
    const message = c.message(body, { properties: new Map([['region', 'north']]) });
    sent[body] = (await producer.send(message, producer.beginTransaction())).messageId;
  }
  await until(() => checker.answered.size === 2, () => `was asked only about [${bodies(checker.asked)}]`);
  for (const m of checker.asked) {
    equal([m.topic, m.messageId, m.properties.get('region'), !m.corrupted], [c.name, sent[m.body.toString()], 'north', true]);
  }
  equal(bodies(await consume(await c.consumer(), 1)), ['commit']);
}

/** @param {Clients} c */
async function invisible(c) {
  await (await c.producer()).send(c.message('job'));
  const consumer = await c.consumer();
  const [first] = await receive(consumer, 1);
  const [second] = await takes({ atLeast: 990, ...SOON }, async () => {
    await consumer.changeInvisibleDuration(first, 1000);
    return receive(consumer, 1);
  });
  equal([second.topic, second.messageId, second.deliveryAttempt], [c.name, first.messageId, 2]);
  await consumer.changeInvisibleDuration(second, 600_000);
  await consumer.ack(second);
  await refused(consumer.receive(1, MIN_INVISIBLE_MILLIS - 1), '40011');
}

/** @param {Clients} c */
async function expiry(c) {
  const [producer, consumer] = [await c.producer(), await c.consumer()];
  for (const body of ['acknowledged', 'extended', 'expired']) await producer.send(c.message(body));
  /** @type {Record<string, MessageView>} */
  const held = {};
  const [again] = await takes({ atLeast: MIN_INVISIBLE_MILLIS - 10 }, async () => {
    for (const m of await receive(consumer, 3, MIN_INVISIBLE_MILLIS)) held[m.body.toString()] = m;
    await consumer.ack(held.acknowledged);
    await consumer.changeInvisibleDuration(held.extended, 300_000);
    return receive(consumer, 1);
  });
  equal([again.body.toString(), again.deliveryAttempt], ['expired', 2]);
  await refused(consumer.ack(held.expired), '40013');
  await consumer.ack(again);
  await consumer.ack(held.extended);
}

/** @param {Clients} c */
async function tags(c) {
  const producer = await c.producer();
  await producer.send(c.message('untagged'));
  // BB and Aa have the same hash.
  for (const tag of ['BB', 'Aa', 'other', 'paid']) await producer.send(c.message(tag, { tag }));
  equal(bodies(await consume(await c.consumer('Aa || paid'), 2)).sort(), ['Aa', 'paid']);
}

/** @param {Clients} c */
async function sql(c) {
  const producer = await c.producer();
  await producer.send(c.message('no price', { tag: 'paid' }));
  for (const price of ['5', 'cheap', '10', '15', '25']) {
    await producer.send(c.message(price, { tag: price === '15' ? 'open' : 'paid', properties: new Map([['price', price]]) }));
  }
  const consumer = await c.consumer(new FilterExpression("price >= 10 AND TAGS = 'paid'", FilterType.SQL));
  equal(bodies(await consume(consumer, 2)).sort(), ['10', '25']);
  await consumer.subscribe(c.name, new FilterExpression('price >', FilterType.SQL));
  await refused(receive(consumer, 1), '40010');
}

/**
 * The group allows two retries. The client ignores their list of delays, and asks for each at once.
 * @param {Clients} c
 */
async function retries(c) {
  const producer = await c.producer();
  const listener = new Listener(m => m.body.toString() === 'flaky' && m.deliveryAttempt === 2);
  await c.pushConsumer(listener);
  for (const body of ['flaky', 'poison']) await producer.send(c.message(body));
  const got = await listener.take(5);
  equal(got.map(m => `${m.body} ${m.deliveryAttempt}`).sort(), ['flaky 1', 'flaky 2', 'poison 1', 'poison 2', 'poison 3']);
  for (const m of got) equal(m.topic, c.name);
}

/**
 * The group is ordered, and allows two retries.
 * @param {Clients} c
 */
async function fifo(c) {
  const producer = await c.producer();
  const listener = new Listener(m => m.body.toString() !== 'b3');
  for (let n = 0; n < 8; n++) {
    for (const messageGroup of 'abc') await producer.send(c.message(`${messageGroup}${n}`, { messageGroup }));
  }
  await c.pushConsumer(listener);
  const got = await listener.take(3 * 8 + 2);
  for (const [group, numbers] of Object.entries({ a: '01234567', b: '0123334567', c: '01234567' })) {
    equal(bodies(got.filter(m => m.messageGroup === group)), [...numbers].map(n => group + n));
  }
}

/**
 * @param {Clients} c
 * @param {string} body
 */
async function deadletter(c, body) {
  equal(bodies(await consume(await c.with(`${c.name}-reader`).consumer('*', `%DLQ%${c.name}`), 1)), [body]);
}

/**
 * The consumer goes on receiving while its listener works, so it would see the message again.
 * @param {Clients} c
 * @param {number} seconds
 */
async function renewal(c, seconds) {
  /** @type {Promise<boolean> | undefined} */
  let work;
  const listener = new Listener(() => (work ??= sleep(seconds * 1000, true)));
  await c.pushConsumer(listener);
  await (await c.producer()).send(c.message('slow'));
  await listener.take(1);
  await work;
  equal(bodies(listener.deliveries), []);
}

/**
 * A consumer that shuts down finishes the message in hand, and takes no other afterwards.
 * @param {Clients} c
 */
async function shutdown(c) {
  const producer = await c.producer();
  let leaving = false;
  const listener = new Listener(() => until(() => leaving, () => 'no shutdown').then(() => true));
  const consumer = await c.pushConsumer(listener);
  await producer.send(c.message('in hand'));
  await listener.take(1);
  const stopped = consumer.shutdown();
  // The client waits until its parked receive returns, and consumes what that brings.
  await producer.send(c.message('last'));
  leaving = true;
  await stopped;
  equal(bodies(listener.deliveries), ['last']);
  await producer.send(c.message('next'));
  equal(bodies(await takes(SOON, async () => consume(await c.consumer(), 1))), ['next']);
}

/** @param {Clients} c */
async function hold(c) {
  const producer = await c.producer();
  const listener = new Listener(() => new Promise(() => {}));
  for (const body of 'abc') await producer.send(c.message(body));
  await c.pushConsumer(listener);
  await listener.take(3);
}

/** @param {Clients} c */
async function takeover(c) {
  equal(bodies(await takes(SOON, async () => consume(await c.consumer(), 3))).sort(), ['a', 'b', 'c']);
}

/**
 * The topic's type is FIFO.
 * @param {Clients} c
 */
async function typed(c) {
  const producer = await c.producer();
  await producer.send(c.message('fifo', { messageGroup: 'g' }));
  await refused(producer.send(c.message('normal')), 'type not match');
  await refused(producer.send(c.message('priority', { priority: 1 })), 'type not match');
  equal(bodies(await consume(await c.consumer(), 1)), ['fifo']);
}

/** @param {Clients} c */
async function lite(c) {
  await refused((await c.producer()).send(c.message('lite', { liteTopic: 'session-1' })), 'lite');
  const consumer = new LitePushConsumerImpl({
    ...c.options, consumerGroup: c.name, bindTopic: c.name, subscriptions: new Map(), messageListener: new Listener(),
  });
  await refused(started(consumer).then(() => consumer.subscribeLite('session-1')), '50500', 'lite topics');
}

/** @param {Clients} c */
async function roundtrip(c) {
  const listener = new Listener();
  await c.pushConsumer(listener);
  await (await c.producer()).send(c.message('hello'));
  equal(bodies(await listener.take(1)), ['hello']);
}

/** @param {Clients} c */
function signed(c) {
  return roundtrip(c.with(c.name, WORKER));
}

/**
 * The account may read the topic, but may neither send to it nor use the group.
 * @param {Clients} c
 */
async function denied(c) {
  const worker = c.with(c.name, WORKER);
  await Promise.all([
    refused(worker.producer().then(producer => producer.send(c.message('hello'))), '40100', c.name),
    refused(worker.consumer().then(consumer => receive(consumer, 1)), '40100', c.name),
    refused(c.with('signed').producer(), '40100'),
    refused(c.with('signed', { sessionCredentials: { accessKey: 'worker', accessSecret: 'wrong' } }).producer(), '40100'),
  ]);
}

/**
 * The broker requires TLS.
 * @param {Clients} c
 */
async function tls(c) {
  await refused(c.producer(), 'TLS connections only');
  await roundtrip(c.with(c.name, { sslEnabled: true }));
}

/** @type {{producer: Producer, consumer: SimpleConsumer, listener: Listener}} */
let survivors;

/**
 * Leaves clients running, and a message that was received but not acknowledged.
 * @param {Clients} c
 */
async function prekill(c) {
  const listener = new Listener();
  const producer = await c.producer(new Checker());
  const consumer = await c.with(`${c.name}-simple`).consumer('*', c.name);
  await c.pushConsumer(listener);
  await producer.send(c.message('acknowledged'));
  await consume(consumer, 1);
  await producer.send(c.message('held'));
  await receive(consumer, 1, MIN_INVISIBLE_MILLIS);
  await listener.take(2);
  survivors = { producer, consumer, listener };
}

/**
 * A client's calls fail at once until it has connected again.
 * @template T
 * @param {() => Promise<T>} call
 */
async function reconnected(call) {
  const UNAVAILABLE = 14;
  for (const deadline = Date.now() + SOON.atMost; ; await sleep(100)) {
    try {
      return await call();
    } catch (/** @type {any} */ error) {
      if (error.code !== UNAVAILABLE || Date.now() > deadline) throw error;
    }
  }
}

/** @param {Clients} c */
async function postkill(c) {
  const { producer, consumer, listener } = survivors;
  const got = await takes(SOON, async () => {
    await reconnected(() => producer.send(c.message('after')));
    equal(bodies(await listener.take(1)), ['after']);
    return reconnected(() => consume(consumer, 1));
  });
  // Only a check-back, on a stream that the client has opened again, commits this.
  await producer.send(c.message('commit'), producer.beginTransaction());
  equal(bodies([...got, ...(await consume(consumer, 2))]).sort(), ['after', 'commit', 'held']);
}

module.exports = {
  defaults, fields, topics, large, compressed, delayed, priority, transactions, checkback, invisible, expiry, tags, sql,
  retries, fifo, deadletter, renewal, shutdown, hold, takeover, typed, lite, signed, denied, tls, prekill, postkill,
};
