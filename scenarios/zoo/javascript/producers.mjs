// Producers of orders. The argument names the variant.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { choose } from "./common.mjs";
import { processError, producer } from "./eventhubs.mjs";

const client = producer(process.env.EVENTHUB_NAME);
const claim = (id) => console.log(`HUBSIM sent ${id}`);

const tryToSend = (id) =>
  client.sendBatch([{ body: { id } }]).then(
    () => true,
    (error) => void processError(error),
  );

const publish = choose({
  "sends-again": async (id) => {
    while (!(await tryToSend(id))) await sleep(200);
    claim(id);
  },
  "gives-up": async (id) => {
    await tryToSend(id);
    claim(id);
  },
  "fire-and-forget": async (id) => {
    tryToSend(id);
    claim(id);
  },
});

let isStopping = false;
process.once("SIGTERM", () => (isStopping = true));
while (!isStopping) {
  await publish(randomUUID());
  await sleep(30);
}
await client.close();
process.exit(0);
