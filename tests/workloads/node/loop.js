// usage: node FLAGS loop.js CPU_SECONDS
// The event loop calls `polled` from inside its poll for I/O, whose frame takes over 12 KiB.
const end = process.cpuUsage().user + 1e6 * Number(process.argv[2]);
function polled() {
  let x = 1;
  for (let i = 0; i < 2000000; i++) x = Math.imul(x, 75) + 74;
  if (process.cpuUsage().user < end) require('fs').stat('.', polled);
  return x;
}
require('fs').stat('.', polled);
