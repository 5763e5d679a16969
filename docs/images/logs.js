// Makes up an access log, parses it, ranks its paths and compresses the result.
const { gzipSync } = require("zlib");

let seed = 1;
function random(limit) {
  seed = (Math.imul(seed, 1103515245) + 12345) >>> 0;
  return (seed >>> 8) % limit;
}

function makeLog(lines) {
  const log = [];
  for (let i = 0; i < lines; i++) log.push(`GET /item/${random(400)} ${200 + random(3)} ${random(900)}ms`);
  return log;
}

function parseLine(line) {
  const [, path, status, time] = /^\w+ (\S+) (\d+) (\d+)ms$/.exec(line);
  return { path, status: +status, time: +time };
}

function editDistance(a, b) {
  const row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    let diagonal = row[0]++;
    for (let j = 1; j <= b.length; j++) {
      const cost = diagonal + (a[i - 1] === b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = Math.min(cost, row[j] + 1, row[j - 1] + 1);
    }
  }
  return row[b.length];
}

function findSimilar(requests, wanted) {
  return requests.filter(function isSimilar(request) {
    return editDistance(request.path, wanted) < 2;
  });
}

function rank(requests) {
  return requests.sort(function bySlowness(a, b) {
    return b.time - a.time;
  });
}

function archive(requests) {
  return gzipSync(JSON.stringify(requests));
}

function handleBatch() {
  const requests = makeLog(5000).map(parseLine);
  return findSimilar(requests, "/item/42").length + archive(rank(requests).slice(0, 2000)).length;
}

let batches = 0;
setImmediate(function next() {
  handleBatch();
  if (++batches < 400) setImmediate(next);
});
