// Sends `fetch` through toolcell's proxy in a Node that is too old for NODE_USE_ENV_PROXY.
// Nothing is loaded until the first call, so a program that never fetches pays nothing.
'use strict';
const DISPATCHER = Symbol.for('undici.globalDispatcher.1');
const { fetch } = globalThis;
const { https_proxy: proxy, no_proxy: direct = '' } = process.env;

function openTunnel(host, port, done) {
  if (direct.split(',').includes(host)) {
    const socket = require('net').connect(port, host).once('error', done);
    return socket.once('connect', () => done(null, socket.off('error', done)));
  }
  const path = `${host.includes(':') ? `[${host}]` : host}:${port}`;
  const request = require('http').request(proxy, { method: 'CONNECT', path, agent: false });
  request.once('error', done).once('connect', ({ statusCode }, socket, early) => {
    if (statusCode === 200) {
      socket.unshift(early);
      return done(null, socket);
    }
    socket.destroy();
    done(new Error(`toolcell's proxy answered ${statusCode} for ${path}`));
  });
  request.end();
}

function connect({ hostname, port, protocol }, done) {
  const [host, isTls] = [hostname.replace(/^\[|\]$/g, ''), protocol === 'https:'];
  openTunnel(host, Number(port) || (isTls ? 443 : 80), (error, socket) => {
    if (error || !isTls) return done(error, socket);
    const servername = require('net').isIP(host) ? undefined : host;
    const secure = require('tls').connect({ socket, host, servername, ALPNProtocols: ['http/1.1'] });
    secure.once('error', done).once('secureConnect', () => done(null, secure.off('error', done)));
  });
}

if (fetch && proxy && !process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) {
  let isSet = false;
  globalThis.fetch = function (...request) {
    // Making a Headers loads the library, which creates its default dispatcher.
    const usual = !isSet && new Headers() && globalThis[DISPATCHER];
    isSet = true;
    if (usual && usual.constructor.name === 'Agent') globalThis[DISPATCHER] = new usual.constructor({ connect });
    return fetch(...request);
  };
}
