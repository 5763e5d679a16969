// usage: node visit.js RATE SECONDS PORT...
// Fetches one file from each server on loopback in turn, so many times a second in all.
const http = require("node:http");

const [rate, seconds, ...ports] = process.argv.slice(2).map(Number);
const path = "/files/server.js";

let sent = 0;
const timer = setInterval(() => {
  const port = ports[sent++ % ports.length];
  http.get({ host: "127.0.0.1", port, path, agent: false }, (response) => {
    if (response.statusCode !== 200) throw new Error(`port ${port}: ${response.statusCode}`);
    response.resume();
  });
  if (sent === rate * seconds) clearInterval(timer);
}, 1000 / rate);
