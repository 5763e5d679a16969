// Spins below 50 frames, for as many seconds as each line of input says.
// It then prints the percentage by which interruptions have lengthened its loop.
// While the file peer.on exists, it runs the profiler that is behind --cpu-prof.
const fs = require("node:fs");
const { Session } = require("node:inspector");
const readline = require("node:readline");

// In milliseconds. A turn of the loop only reads the clock.
const LONGEST_TURN = 0.002;
const BUFFER = Buffer.alloc(1 << 20);

function spin(seconds) {
  const start = performance.now();
  let last = start;
  let lost = 0;
  while (last < start + seconds * 1000) {
    const now = performance.now();
    lost += now - last > LONGEST_TURN ? now - last : 0;
    last = now;
  }
  return (100 * lost) / (last - start - lost);
}

// Neighbours differ, so the sampler cannot take one's stamp for the next.
function even(depth, seconds) {
  return depth === 0 ? spin(seconds) : odd(depth - 1, seconds);
}

function odd(depth, seconds) {
  return even(depth - 1, seconds);
}

const session = new Session();
let number = 0;
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const hasPeer = fs.existsSync("peer.on");
  if (hasPeer) {
    session.connect();
    session.post("Profiler.enable");
    session.post("Profiler.setSamplingInterval", { interval: 10101 });
    session.post("Profiler.start");
  }
  const share = even(50, Number(line));
  if (hasPeer) session.disconnect();
  // A profiler's first sample in a system call has a cost of its own, which belongs in its warm-up.
  const random = fs.openSync("/dev/urandom", "r");
  for (let turn = 0; turn < 64; turn++) fs.readSync(random, BUFFER);
  fs.closeSync(random);
  console.log("LOST", number++, share);
});
