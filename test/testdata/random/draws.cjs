// Serves numbers on a socket named by its argument. As "node", it has workers and a child do so too.
"use strict";
const { fork } = require("node:child_process");
const crypto = require("node:crypto");
const net = require("node:net");
const { Duplex } = require("node:stream");
const tls = require("node:tls");
const { Worker } = require("node:worker_threads");

const name = process.argv[2];

/** Gives the random field of a ClientHello. */
function drawForTLS() {
  return new Promise((resolve) => {
    const socket = new Duplex({ read() {}, write: (hello) => resolve(hello.subarray(11, 43).toString("hex")) });
    tls.connect({ socket });
  });
}

async function draw() {
  if (name === "node-seeded") return [Math.random()];
  return [
    Math.random(),
    crypto.webcrypto.randomUUID(),
    crypto.randomUUID(),
    crypto.randomInt(2 ** 47),
    crypto.randomBytes(8).toString("hex"),
    crypto.generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "der" }).toString("hex"),
    await new Promise((resolve) => crypto.randomBytes(8, (_, bytes) => resolve(bytes.toString("hex")))),
    await drawForTLS(),
  ];
}

if (name === "node") {
  new Worker(__filename, { argv: ["node-worker"] });
  new Worker(__filename, { argv: ["node-worker-with-options"], execArgv: [], env: {} });
  new Worker(__filename, { argv: ["node-worker-with-variables"], env: { NODE_OPTIONS: "--no-warnings" } });
  fork(__filename, ["node-child"], { env: { NODE_OPTIONS: "--no-warnings", LD_PRELOAD: process.env.LD_PRELOAD } }); // Only a microVM sets that.
}
draw().then(() => net.createServer(async (connection) => connection.end((await draw()).join(" "))).listen(`/tmp/${name}.socket`));
