// usage: node --always-sparkplug FLAGS compile.js FUNCTIONS
// Compiles that many functions and calls each, then spends a fixed amount of work in one more.
function hot(n, x) {
  for (let i = 0; i < n; i++) x = (Math.imul(x, 1103515245) + 12345) ^ (x >>> 7);
  return x;
}
const kept = [];
let x = 1;
for (let i = 0; i < Number(process.argv[2]); i++) {
  const made = new Function('x', `return function f${i}(y) { return (x * ${i} + y) | 0; };`)(x);
  x = made(x);
  kept.push(made);
}
for (let i = 0; i < 200; i++) x = hot(1000000, x);
require('fs').writeSync(1, `${kept.length} ${x}\n`);
