// A service that spends its time on tokens and on JSON.
const items = Array.from({ length: 200 }, (_, id) => ({ id, name: `item ${id}`, price: id * 7 }));

/** @param {string} token */
function verifyToken(token) {
  let hash = 0;
  for (let i = 0; i < 400000; i++) hash = (Math.imul(hash, 31) + token.charCodeAt(i & 15)) | 0;
  return hash;
}

function priceBasket() {
  let total = 0;
  for (let i = 0; i < 100000; i++) total = (total + items[i % items.length].price) % 100003;
  return total;
}

function handleRequest() {
  return JSON.stringify({ user: verifyToken('0123456789abcdef'), total: priceBasket(), items });
}

setInterval(() => {
  for (let i = 0; i < 10; i++) handleRequest();
}, 20);
