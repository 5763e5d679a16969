// usage: node calls.js SECONDS
// Makes calls in every way that V8 has. The line of each call names its callee, and no two functions that
// are not overrides share a name, so a stack can be checked against this file.
const fs = require("node:fs");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const NUMBERS = Array.from({ length: 24 }, (_, index) => (index * 7919) % 31);
const WORDS = /(\w+)@(\w+)\.org/;
const TEXT = "some words, and then someone@example.org";
const kept = [];

function leaf(x, turns) {
  for (let turn = 0; turn < turns; turn++) {
    x = (Math.imul(x, 1103515245) + 12345) ^ (x >>> 7);
  }
  return x & 0xffff;
}

function größe(x) {
  return leaf(x, 9) + 1;
}

function 次(x) {
  return leaf(x, 7) + 2;
}

class Dot {
  area(x) {
    return x & 1;
  }
}

class Line {
  area(x) {
    return leaf(x, 3);
  }
}

class Ring {
  area(x) {
    return größe(x);
  }
}

class Star {
  area(x) {
    return 次(x);
  }
}

class Cube {
  area(x) {
    return x & 3;
  }
}

// With five kinds, no call is inlined, and much of the time goes to prologues.
const SHAPES = [new Dot(), new Line(), new Ring(), new Star(), new Cube()];

function descend(depth) {
  if (depth === 0) {
    return leaf(depth, 500);
  }
  return descend(depth - 1) + 1;
}

function dispatch(x) {
  for (let turn = 0; turn < 150; turn++) {
    x += SHAPES[turn % 5].area(x);
  }
  return x & 0xffff;
}

function compare(first, second) {
  return leaf(first, 2) - leaf(second, 2);
}

function throughBuiltin() {
  return NUMBERS.slice().sort(compare)[0];
}

function toJSON() {
  return leaf(1, 300);
}

// The builtin that calls it has its return address in a register while it pushes these.
const BOUND = { toJSON: toJSON.bind(null, ...Array(200).fill(0)) };

function throughEngine() {
  return JSON.stringify([{ toJSON }, BOUND, NUMBERS]).length;
}

function* produce(x) {
  for (let turn = 0; turn < 8; turn++) {
    yield leaf(x, 20);
  }
}

function throughGenerator(x) {
  return Math.max(...produce(x));
}

function throughClosure(x) {
  const captured = function () {
    return leaf(x, 200);
  };
  return captured();
}

function match() {
  return WORDS.exec(TEXT)?.index ?? 0;
}

function fail() {
  throw new Error("as planned");
}

function recover(x) {
  try {
    return fail();
  } catch {
    return x + 1;
  }
}

function allocate(x) {
  kept[x % 4096] = new Array(64).fill(x);
  return 1;
}

// Each new phase takes a branch that the compiler has left out, so its frames are deoptimized.
function surprise(x, phase) {
  switch (phase % 8) {
    case 0: return leaf(x, 50);
    case 1: return leaf(x, 51) + 1;
    case 2: return leaf(x, 52) + 2;
    case 3: return größe(x) + 3;
    case 4: return descend(2) + 4;
    case 5: return throughClosure(x) + 5;
    default: return x;
  }
}

function drive(seconds) {
  const start = Date.now();
  for (let x = 1, turn = 0, done = 0; done < 1; turn++) {
    x += descend(40);
    x += dispatch(x);
    x += throughBuiltin();
    x += throughEngine();
    x += throughGenerator(x);
    x += throughClosure(x);
    x += match();
    x += allocate(x);
    x += surprise(x, Math.floor(done * 8));
    x += turn % 8 === 0 ? recover(x) : 0;
    x &= 0xffff;
    done = (Date.now() - start) / (seconds * 1000);
  }
}

// It stays until it is told, as a server would.
function pause(text) {
  fs.writeSync(1, `${text}\n`);
  fs.readSync(0, Buffer.alloc(64));
}

function main(seconds) {
  pause(`START ${process.pid}`);
  const worker = new Worker(__filename, { workerData: seconds });
  worker.on("message", pause.bind(null, "DONE"));
  worker.on("message", worker.terminate.bind(worker));
  drive(seconds);
}

if (isMainThread) {
  main(Number(process.argv[2]));
} else {
  drive(workerData);
  parentPort.on("message", Boolean).postMessage("done");
}
