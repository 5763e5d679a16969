// usage: node churn.js GENERATIONS MILLISECONDS
// Two threads make, run, drop and collect functions. Their isolates give the same ids to different scripts.
// While a thread runs the functions of one generation, it bears their number as its name.
const fs = require("node:fs");
const v8 = require("node:v8");
const vm = require("node:vm");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

// With no cache, a dropped script's memory goes to the next, which has the same shape.
v8.setFlagsFromString("--expose-gc");
v8.setFlagsFromString("--no-compilation-cache");
const collect = vm.runInNewContext("gc");

function source(number) {
  return `${"\n".repeat(number % 10)}(function outer${number}(until) {
    function inner${number}(x) {
      for (let turn = 0; turn < 50; turn++) x = (x * 31 + turn) & 0xffff;
      return x;
    }
    let x = 1;
    while (Date.now() < until) {
      for (let turn = 0; turn < 50; turn++) x += ((y) => inner${number}(x + y))(turn);
    }
    return x;
  })`;
}

function churn([generations, milliseconds], first) {
  for (let number = first; number < first + generations; number++) {
    fs.writeFileSync("/proc/thread-self/comm", `job ${number}`);
    const outer = new vm.Script(source(number), { filename: `/job${number}.js` }).runInThisContext();
    outer(Date.now() + milliseconds);
    if (number % 2 === 0) collect();
  }
}

// It stays until it is told, as a server would.
function pause(text) {
  fs.writeSync(1, `${text}\n`);
  fs.readSync(0, Buffer.alloc(64));
}

if (isMainThread) {
  const sizes = process.argv.slice(2).map(Number);
  pause(`START ${process.pid}`);
  let running = 2;
  for (const first of [1000, 5000]) {
    const worker = new Worker(__filename, { workerData: { sizes, first } });
    worker.on("exit", () => --running === 0 && pause("DONE"));
  }
} else {
  churn(workerData.sizes, workerData.first);
}
