// Runs cells of JavaScript, or of TypeScript if its argument says so. The protocol is in kernel.go.
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const { createRequire } = require("node:module");
const net = require("node:net");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");
const { Worker } = require("node:worker_threads");

const EVENTS = 3;
const REQUESTS = 4;
const LARGEST_RESULT = 1 << 20;

globalThis.require = createRequire(process.cwd() + "/");
const typescript = process.argv[2] === "typescript" ? loadTypeScript() : null;
const session = new inspector.Session();
session.connect();

function loadTypeScript() {
  try {
    return globalThis.require("typescript");
  } catch {
    console.error("it needs the npm package typescript, which the code-interpreter template has");
    process.exit(1);
  }
}

function write(text) {
  for (let data = Buffer.from(text); data.length > 0; ) {
    data = data.subarray(fs.writeSync(EVENTS, data));
  }
}

function emit(type, content) {
  write(JSON.stringify({ type, [type]: content }) + "\n");
}

function publish(value, main) {
  const text = util.inspect(value, { depth: 4, maxStringLength: null });
  const data = { "text/plain": text.slice(0, LARGEST_RESULT) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      const json = JSON.stringify(value);
      if (json.length <= LARGEST_RESULT) data["application/json"] = JSON.parse(json);
    } catch {
      // Its text is still there.
    }
  }
  emit("result", { main, truncated: text.length > LARGEST_RESULT, data });
}

/** Shows a value, or content of a media type. */
globalThis.display = (value, type) => {
  if (type === undefined) return publish(value, false);
  emit("result", { data: { "text/plain": `<${type}>`, [type]: Buffer.isBuffer(value) ? value.toString("base64") : value } });
};

// A cell is no module, so its import statements become calls.
globalThis.__require = (name) => {
  const found = globalThis.require(name);
  return found?.__esModule ? found : { ...found, default: found };
};
globalThis.__import = (name) => import(globalThis.require.resolve(name));

/** Avoids an await where it can, since a cell is easier to interrupt before its first. */
function importCall(literal) {
  try {
    globalThis.require(literal.slice(1, -1));
    return `__require(${literal})`;
  } catch (error) {
    if (!["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"].includes(error.code)) throw error;
    return `await __import(${literal})`;
  }
}

function declareImport(clause = "", literal) {
  const [, whole] = /\*\s*as\s+([\w$]+)/.exec(clause) ?? [];
  const [, first] = /^([\w$]+)/.exec(clause) ?? [];
  const [, named = ""] = /\{([^}]*)\}/.exec(clause) ?? [];
  const names = [first && `default: ${first}`, named.replace(/\s+as\s+/g, ": ")];
  const targets = [whole, `{${names.filter(Boolean).join(", ")}}`].filter(Boolean);
  return `var ${targets.map((target) => `${target} = ${importCall(literal)}`).join(", ")};`;
}

function isComplete(code) {
  try {
    return Boolean(new vm.Script(`async () => {${code}\n0}`));
  } catch {
    return false;
  }
}

const MODULE_SYNTAX = /\bimport\s*(?:([\w$*{][\w$\s,*{}]*?)\s*from\s*)?((["']).+?\3);?|\bexport\s*\{\};?|\bexport\s+(?=const|let|var|function|async|class)/g;

/** What only looks like a statement lies in a string or a comment, so the code before it is not complete. */
function rewriteImports(code) {
  let done = "";
  let end = 0;
  for (const match of code.matchAll(MODULE_SYNTAX)) {
    done += code.slice(end, match.index);
    end = match.index + match[0].length;
    const isStatement = isComplete(done) && !isComplete(`${done} @`);
    done += !isStatement ? match[0] : match[2] ? declareImport(match[1], match[2]) : "";
  }
  return done + code.slice(end);
}

function compile(code) {
  if (!typescript) return rewriteImports(code);
  const keepImports = parseInt(typescript.version) < 5 ? "preserveValueImports" : "verbatimModuleSyntax";
  const compilerOptions = { target: "es2022", module: "es2022", [keepImports]: true };
  const { outputText, diagnostics } = typescript.transpileModule(code, { reportDiagnostics: true, compilerOptions });
  if (diagnostics.length > 0) throw new SyntaxError(typescript.flattenDiagnosticMessageText(diagnostics[0].messageText, "\n"));
  return rewriteImports(outputText);
}

// After an await, a loop keeps this thread from seeing a signal. Another thread then ends the loop.
const running = new Int32Array(new SharedArrayBuffer(4));
let watchdog;

function watch() {
  const { workerData: running } = require("node:worker_threads");
  const main = new (require("node:inspector").Session)();
  main.connectToMainThread();
  new (require("node:net").Socket)({ fd: 5, readable: true }).on("data", () => {
    const cell = Atomics.load(running, 0);
    setTimeout(() => cell && cell === Atomics.load(running, 0) && main.post("Runtime.terminateExecution"), 500);
  });
}

function startWatchdog() {
  watchdog ??= new Worker(`(${watch})()`, { eval: true, workerData: running });
}

/** Turns the inspector's description of a value into the value. */
function take(remote) {
  const argument = remote.objectId ? { objectId: remote.objectId } : remote;
  session.post("Runtime.callFunctionOn", { objectId: globalId, functionDeclaration: "function (value) { this.__taken = value }", arguments: [argument] });
  const value = globalThis.__taken;
  delete globalThis.__taken;
  return value;
}

let globalId;
session.post("Runtime.evaluate", { expression: "globalThis" }, (_, { result }) => (globalId = result.objectId));
const callBreakably = new vm.Script("__call()", { filename: __filename });
let interrupt = () => {};
let cells = 0;

// Only the inspector's REPL mode has await at the top, and lets a cell declare a name again.
function evaluate(code) {
  return new Promise((resolve, reject) => {
    interrupt = () => reject(Object.assign(new Error("the cell was interrupted"), { name: "Interrupted", stack: "" }));
    const expression = `${compile(code)}\n//# sourceURL=cell-${++cells}`;
    if (expression.includes("await")) startWatchdog();
    Atomics.store(running, 0, cells);
    globalThis.__call = () =>
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (error, answer) => {
        if (error) setImmediate(error.message.includes("terminated") ? interrupt : () => reject(error));
        else if (answer.exceptionDetails) reject(take(answer.exceptionDetails.exception));
        else resolve([take(answer.result)]);
      });
    try {
      callBreakably.runInThisContext({ breakOnSigint: true });
    } catch {
      interrupt();
    }
  });
}

async function main() {
  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => console.error("Uncaught", error));
  write("\0");
  for await (const line of readline.createInterface({ input: new net.Socket({ fd: REQUESTS, readable: true }) })) {
    const request = JSON.parse(line);
    let end = "\0";
    const replaced = Object.keys(request.own_env ?? {}).map((name) => [name, process.env[name]]);
    Object.assign(process.env, request.own_env);
    try {
      const [value] = await evaluate(request.code);
      if (value !== undefined) publish(value, true);
    } catch (error) {
      end = "\x01";
      const frames = String(error?.stack ?? "").split("\n");
      const traceback = frames.filter((frame) => !frame.includes(__filename) && !/\(?node:|at new Promise/.test(frame)).join("\n");
      emit("error", { name: String(error?.name ?? "Error"), value: String(error?.message ?? util.inspect(error)), traceback });
    }
    interrupt = () => {};
    for (const [name, value] of replaced) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    Atomics.store(running, 0, 0);
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    await Promise.all([process.stdout, process.stderr].map((stream) => stream.writableLength && new Promise((done) => stream.write("", done))));
    write(end);
  }
}

main();
