// Sends rounds of all four types with hot-shots: rounds.cjs PORT MODE ROUNDS.
const StatsD = require("hot-shots");

const [port, mode, rounds] = process.argv.slice(2);
const buffering = mode === "buffered" ? { maxBufferSize: 1400 } : {};
const client = new StatsD({ host: "127.0.0.1", port: Number(port), prefix: `${mode}.`, ...buffering });
for (let number = 1; number <= Number(rounds); number++) {
  client.increment("hits", 2, { env: "test" });
  client.gauge("level", number);
  client.timing("took", number);
  client.set("who", number % 10);
}
client.close();
