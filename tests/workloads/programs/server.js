// An Express server on loopback. It prints its port, and ends when its input closes.
const express = require(require.resolve("express"));

const app = express();
app.use(express.json());
app.use("/files", express.static(__dirname));
app.get("/users/:id", (request, response) => {
  response.json({ id: request.params.id, query: request.query });
});
app.post("/orders", (request, response) => {
  response.status(201).cookie("order", "1").json(request.body);
});

const server = app.listen(0, "127.0.0.1", () => {
  console.log(`PORT ${server.address().port}`);
});
process.stdin.on("end", () => server.close()).resume();
