// Loaded with --require, this ends a process that tries to reach any host but 127.0.0.1.
// The client itself dials only what it is given and what routes name, and exports no metrics.
'use strict';

const dgram = require('node:dgram');
const dns = require('node:dns');
const fs = require('node:fs');
const net = require('node:net');

const HOST = '127.0.0.1';

/**
 * Exits instead of throwing, because the client catches errors and goes on.
 * @param {unknown} target
 * @returns {never}
 */
function refuse(target) {
  fs.writeSync(process.stderr.fd, `${new Error(`refused to reach ${JSON.stringify(target)}`).stack}\n`);
  process.exit(1);
}

const connect = net.Socket.prototype.connect;
/** @param {any[]} args */
net.Socket.prototype.connect = function (...args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args; // net.connect passes one array
  const host = typeof first === 'object' ? first.host : second;
  if (host !== HOST) refuse(host);
  return Reflect.apply(connect, this, args);
};

// An address in numbers needs neither a name server nor UDP.
for (const api of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
  for (const name of Object.getOwnPropertyNames(api)) {
    if (/^(lookup|resolve|reverse)/.test(name)) Reflect.set(api, name, refuse);
  }
}
dgram.createSocket = refuse;
