// usage: node load.js PORT REQUESTS
// Sends server.js that many requests over eight connections, and fails if any is refused.
const http = require("node:http");

const [port, requests] = process.argv.slice(2).map(Number);
const agent = new http.Agent({ keepAlive: true });
const headers = { "content-type": "application/json" };
const order = JSON.stringify({ items: Array.from({ length: 50 }, (_, id) => ({ id })) });
const kinds = [
  { method: "GET", path: "/users/7?fields=name&sort=age" },
  { method: "POST", path: "/orders", body: order },
  { method: "GET", path: "/files/server.js" },
];

let sent = 0;
function sendNext() {
  if (sent === requests) return;
  const { method, path, body } = kinds[sent++ % kinds.length];
  const options = { host: "127.0.0.1", port, agent, method, path, headers };
  const request = http.request(options, (response) => {
    if (response.statusCode >= 300) throw new Error(`${path}: ${response.statusCode}`);
    response.on("end", sendNext).resume();
  });
  request.end(body);
}

for (let connection = 0; connection < 8; connection++) sendNext();
