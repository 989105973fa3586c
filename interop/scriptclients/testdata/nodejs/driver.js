// Runs the step that each line of standard input names, and prints a line when it ends.
'use strict';

const readline = require('node:readline');
const util = require('node:util');
const { Clients } = require('./clients');
const steps = require('./steps');

/** @param {{id: number, step: keyof typeof steps, address: string, name: string, args: unknown[]}} request */
async function run({ id, step, address, name, args }) {
  let error = '';
  try {
    await Reflect.apply(steps[step], null, [new Clients(address, name), ...args]);
  } catch (thrown) {
    error = util.inspect(thrown, { depth: 4, maxStringLength: 1000 });
  }
  process.stdout.write(`${JSON.stringify({ id, error })}\n`);
}

// The client logs to the console too, and standard output is for the results.
console.log = console.info = console.error;
readline
  .createInterface({ input: process.stdin })
  .on('line', line => run(JSON.parse(line)))
  .on('close', () => process.exit());
