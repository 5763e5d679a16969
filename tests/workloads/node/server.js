// usage: node server.js BACKEND_PORT. Each path of this HTTP server waits for one thing, and holds up all others.
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const accounts = isMainThread ? new Int32Array(new SharedArrayBuffer(8)) : workerData.accounts;
const sleep = (milliseconds) => Atomics.wait(accounts, 1, 0, milliseconds);

function take_lock() {
  Atomics.wait(accounts, 0, 1);
}

function ask_backend(descriptor) {
  fs.writeSync(descriptor, "?\n");
  fs.readSync(descriptor, Buffer.alloc(64));
}

function write_journal() {
  const journal = fs.openSync("journal", "w");
  for (let turn = 0; turn < 100; turn++) {
    fs.writeSync(journal, Buffer.alloc(4096));
    fs.fsyncSync(journal);
  }
  fs.closeSync(journal);
}

function housekeeping() {
  for (;;) {
    Atomics.store(accounts, 0, 1);
    sleep(50);
    Atomics.store(accounts, 0, 0);
    Atomics.notify(accounts, 0);
    sleep(1);
  }
}

function stuck() {
  sleep(Infinity);
}

// Node has no public way to a socket that blocks.
function serve(backend) {
  backend._handle.readStop();
  backend._handle.setBlocking(true);
  const paths = { "/lock": take_lock, "/socket": ask_backend, "/disk": write_journal };
  const server = http.createServer((request, response) => {
    paths[request.url](backend._handle.fd);
    response.writeHead(204).end();
  });
  server.listen(0, "127.0.0.1", () => {
    fs.writeFileSync("/proc/thread-self/comm", "request");
    console.log(`PORT ${/** @type {net.AddressInfo} */ (server.address()).port}`);
  });
}

if (isMainThread) {
  const start = (job) => new Worker(__filename, { workerData: { accounts, job } });
  start("housekeeping");
  start("stuck").on("message", () => {
    const backend = net.connect(Number(process.argv[2]), "127.0.0.1", () => setImmediate(serve, backend));
  });
} else {
  require("node:worker_threads").parentPort.postMessage("ready");
  ({ housekeeping, stuck })[workerData.job]();
}
