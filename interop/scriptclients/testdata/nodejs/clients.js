// Short ways to make clients, and to check what they return.
'use strict';

const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { ConsumeResult, Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');

/** @typedef {import('rocketmq-client-nodejs').BaseClientOptions} BaseClientOptions */
/** @typedef {import('rocketmq-client-nodejs').FilterExpression} FilterExpression */
/** @typedef {import('rocketmq-client-nodejs').MessageOptions} MessageOptions */
/** @typedef {import('rocketmq-client-nodejs').MessageView} MessageView */
/** @typedef {import('rocketmq-client-nodejs').TransactionChecker} TransactionChecker */

const PATIENCE_MILLIS = 40_000;

/** Keeps each delivery, and then lets a function say whether it succeeds. */
class Listener {
  /** @type {MessageView[]} */
  deliveries = [];

  /** @param {(message: MessageView) => boolean | Promise<boolean>} succeeds */
  constructor(succeeds = () => true) {
    this.succeeds = succeeds;
  }

  /** @param {MessageView} message */
  async consume(message) {
    this.deliveries.push(message);
    return (await this.succeeds(message)) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
  }

  /** @param {number} count */
  async take(count) {
    await until(() => this.deliveries.length >= count, () => `got only [${bodies(this.deliveries)}], want ${count} messages`);
    return this.deliveries.splice(0, count);
  }
}

/** Makes running clients of one broker. The name is that of both the topic and the group. */
class Clients {
  /**
   * @param {string} address
   * @param {string} name
   * @param {Partial<BaseClientOptions>} more
   */
  constructor(address, name, more = {}) {
    this.name = name;
    // The default timeout of 3 s is too short for a busy test machine, where a resend would be a duplicate.
    /** @type {BaseClientOptions} */
    this.options = { endpoints: address, namespace: '', requestTimeout: 20_000, ...more };
  }

  /**
   * @param {string} name
   * @param {Partial<BaseClientOptions>} [more]
   */
  with(name, more) {
    return new Clients(this.options.endpoints, name, more);
  }

  /** @param {TransactionChecker} [checker] */
  producer(checker) {
    return started(new Producer({ ...this.options, topics: [this.name], checker }));
  }

  /** @param {FilterExpression | string} filter */
  consumer(filter = '*', topic = this.name) {
    return started(new SimpleConsumer({ ...this.options, consumerGroup: this.name, subscriptions: new Map([[topic, filter]]) }));
  }

  /** @param {Listener} messageListener */
  pushConsumer(messageListener) {
    const subscriptions = new Map([[this.name, '*']]);
    return started(new PushConsumer({ ...this.options, consumerGroup: this.name, subscriptions, messageListener }));
  }

  /**
   * @param {string | Buffer} body
   * @param {Partial<MessageOptions>} [fields]
   * @returns {MessageOptions}
   */
  message(body, fields) {
    return { topic: this.name, body: Buffer.from(body), ...fields };
  }
}

/**
 * The client itself would wait for the broker's settings without limit.
 * @template {{startup(): Promise<void>}} T
 * @param {T} client
 */
async function started(client) {
  await Promise.race([client.startup(), sleep(PATIENCE_MILLIS).then(() => assert.fail('the client did not start'))]);
  return client;
}

/**
 * @param {() => boolean} holds
 * @param {() => string} complaint
 */
async function until(holds, complaint) {
  for (const deadline = Date.now() + PATIENCE_MILLIS; !holds(); await sleep(20)) {
    if (Date.now() > deadline) assert.fail(complaint());
  }
}

/**
 * @param {SimpleConsumer} consumer
 * @param {number} count
 */
async function receive(consumer, count, invisibleMillis = 300_000) {
  /** @type {MessageView[]} */
  const messages = [];
  for (const deadline = Date.now() + PATIENCE_MILLIS; messages.length < count; ) {
    if (Date.now() > deadline) assert.fail(`received only [${bodies(messages)}], want ${count} messages`);
    messages.push(...(await consumer.receive(Math.min(count - messages.length, 32), invisibleMillis)));
  }
  assert(!messages.some(m => m.corrupted), 'a digest is wrong');
  return messages;
}

/**
 * @param {SimpleConsumer} consumer
 * @param {number} count
 */
async function consume(consumer, count) {
  const messages = await receive(consumer, count);
  for (const message of messages) await consumer.ack(message);
  return messages;
}

/** @param {MessageView[]} messages */
function bodies(messages) {
  return messages.map(m => m.body.toString());
}

/**
 * Wants an error that has all the words, in itself or in its causes.
 * @param {Promise<unknown>} call
 * @param {string[]} words
 */
function refused(call, ...words) {
  return assert.rejects(call, (/** @type {any} */ error) => {
    let text = '';
    for (let e = error; e; e = e.cause) text += `${e.message}\n`;
    assert(words.every(word => text.toLowerCase().includes(word.toLowerCase())), `got ${text}want a refusal with [${words}]`);
    return true;
  });
}

/**
 * @template T
 * @param {{atLeast?: number, atMost?: number}} millis
 * @param {() => Promise<T>} work
 */
async function takes({ atLeast = 0, atMost = PATIENCE_MILLIS }, work) {
  const start = Date.now();
  const result = await work();
  const elapsed = Date.now() - start;
  assert(atLeast <= elapsed && elapsed <= atMost, `took ${elapsed} ms, want ${atLeast} to ${atMost}`);
  return result;
}

module.exports = { Clients, Listener, bodies, consume, receive, refused, started, takes, until };
