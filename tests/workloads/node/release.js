// usage: node release.js FACTOR. `price` does FACTOR times its usual work.
const turns = 20000 * Number(process.argv[2]);

function parse(x) {
  for (let turn = 0; turn < 30000; turn++) x = (x * 75 + 74) & 0xffff;
  return x;
}

function price(x) {
  for (let turn = 0; turn < turns; turn++) x = (x * 75 + 73) & 0xffff;
  return x;
}

function render(x) {
  for (let turn = 0; turn < 40000; turn++) x = (x * 75 + 72) & 0xffff;
  return x;
}

require("node:fs").writeSync(1, `START ${process.pid}\n`);
let sum = 0;
for (let turn = 0; turn < 1e7; turn++) sum += render(price(parse(turn & 0xffff)));
console.log(sum);
