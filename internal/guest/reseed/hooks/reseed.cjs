// Runs first in each thread of Node. It looks at the notice of reseed.go before each draw from a generator or a cache that Node keeps itself.
"use strict";

const OPTION = `--require=${__filename}`;
// These are indexes of the notice's words.
const RESTORES = 2;
const RESEEDS = 3;
const SEED = 4;

function leaveNoTrace() {
  const options = process.env.NODE_OPTIONS || "";
  if (options === OPTION) delete process.env.NODE_OPTIONS;
  else if (options.startsWith(OPTION + " ")) process.env.NODE_OPTIONS = options.slice(OPTION.length + 1);
  if (process.execArgv[0] === OPTION) process.execArgv.shift();
  delete require.cache[__filename];
}

function mapNotice() {
  const addon = { exports: {} };
  process.dlopen(addon, __filename.replace(/cjs$/, "so"));
  return new Uint32Array(addon.exports);
}

/** A bound function shows no source, as the original does not. */
function replace(owner, name, replacement) {
  const { length } = owner[name];
  owner[name] = Object.defineProperties(replacement.bind(), { name: { value: name }, length: { value: length } });
}

/** V8's generator cannot be seeded again, so a copy goes on with another: Chris Doty-Humphrey's small fast counting generator. */
function hookMath(notice) {
  const original = Math.random;
  const state = new Uint32Array(4);
  let seen = 0;

  function next() {
    const sum = (state[0] + state[1] + state[3]++) >>> 0;
    state[0] = state[1] ^ (state[1] >>> 9);
    state[1] = state[2] + (state[2] << 3);
    state[2] = ((state[2] << 21) | (state[2] >>> 11)) + sum;
    return sum;
  }

  replace(Math, "random", () => {
    const reseeds = notice[RESEEDS];
    if (reseeds === 0) return original();
    if (reseeds !== seen) {
      // The threads of a process share the seed, and differ by V8's numbers.
      for (let i = 0; i < state.length; i++) state[i] = notice[SEED + i] ^ (original() * 2 ** 32);
      seen = reseeds;
    }
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  });
}

/** Returns a function that uses up a cache of so many values, if there has been a restore since its last call. */
function drainer(notice, values, draw) {
  let seen = 0;
  return () => {
    const restores = notice[RESTORES];
    if (restores === seen) return;
    for (let i = 0; i < values; i++) draw();
    seen = restores;
  };
}

function drainBefore(owner, name, drain) {
  const original = owner[name];
  const wrapper = {
    [name](...args) {
      drain();
      return Reflect.apply(original, this, args);
    },
  }[name];
  owner[name] = Object.defineProperty(wrapper, "length", { value: original.length });
}

const CACHED_UUIDS = 128;
const CACHED_INTEGERS = 1024;

function hookCrypto(notice) {
  const crypto = require("crypto");
  const { randomInt, randomUUID, randomUUIDv7 } = crypto;
  drainBefore(crypto, "randomInt", drainer(notice, CACHED_INTEGERS, () => randomInt(2)));
  drainBefore(crypto, "randomUUID", drainer(notice, CACHED_UUIDS, randomUUID));
  if (randomUUIDv7) drainBefore(crypto, "randomUUIDv7", drainer(notice, CACHED_UUIDS, randomUUIDv7));
}

function hookWebCrypto(notice) {
  const { webcrypto } = require("crypto");
  const prototype = Object.getPrototypeOf(webcrypto);
  drainBefore(prototype, "randomUUID", drainer(notice, CACHED_UUIDS, prototype.randomUUID.bind(webcrypto)));
}

/** A worker inherits this hook unless it is given options or variables of its own. */
function withHook(options) {
  if (options && Array.isArray(options.execArgv)) return { ...options, execArgv: [OPTION, ...options.execArgv] };
  if (!options || !options.env || typeof options.env !== "object") return options;
  const others = options.env.NODE_OPTIONS;
  return { ...options, env: { ...options.env, NODE_OPTIONS: others === undefined ? OPTION : `${OPTION} ${others}` } };
}

function hookWorkers() {
  const threads = require("worker_threads");
  threads.Worker = new Proxy(threads.Worker, {
    construct: (Worker, [file, options], target) => Reflect.construct(Worker, [file, withHook(options)], target),
  });
}

/** To load these modules would slow every start. Node appends to a list when it has loaded one, before anyone can use it. */
function whenLoaded(hooks) {
  const pending = new Map(Object.entries(hooks).map(([name, hook]) => [`NativeModule ${name}`, hook]));
  function loaded(entry) {
    const hook = pending.get(entry);
    if (!pending.delete(entry)) return;
    attempt(hook);
  }
  function set(array, key, value, list) {
    const done = Reflect.set(array, key, value, list);
    loaded(value);
    return done;
  }
  Object.setPrototypeOf(process.moduleLoadList, new Proxy([], { set }));
  process.moduleLoadList.forEach(loaded);
}

function attempt(hook) {
  try {
    hook();
  } catch {
    // The program must run all the same, as it does under --no-addons.
  }
}

leaveNoTrace();
// An older one ends the process if two threads map the notice.
if (parseInt(process.versions.node) >= 16) {
  attempt(() => {
    const notice = mapNotice();
    const isSeeded = process.execArgv.some((option) => /^--random[-_]seed=/.test(option));
    if (!isSeeded) hookMath(notice);
    whenLoaded({ crypto: () => hookCrypto(notice), "internal/crypto/webcrypto": () => hookWebCrypto(notice), worker_threads: hookWorkers });
  });
}
