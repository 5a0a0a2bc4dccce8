// Micro-batches, as Spark makes them. It asks where each partition ends, opens a reader only if
// there is something new, and keeps its place in a file.

import { setTimeout as sleep } from "node:timers/promises";
import { choose, readPosition, writePosition } from "./common.mjs";
import { connect, earliest, handle, processError } from "./eventhubs.mjs";

const savesFirst = choose({ lazy: false, "lazy-saved-first": true });
const client = connect();

/** Returns the position of the last event that it handled. */
async function readRange(partition, after, lastNumber) {
  let reached = after;
  let subscription;
  await new Promise((finish) => {
    async function processEvents(events, context) {
      for (const event of events) {
        await handle(context, event, 5);
        reached = { offset: event.offset };
      }
      if (!events.length || events.at(-1).sequenceNumber >= lastNumber) finish();
    }
    const options = { startPosition: after, maxBatchSize: 100, maxWaitTimeInSeconds: 1 };
    subscription = client.subscribe(partition, { processEvents, processError }, options);
  });
  await subscription.close();
  return reached;
}

async function microBatch() {
  for (const partition of await client.getPartitionIds()) {
    const end = await client.getPartitionProperties(partition);
    const after = readPosition(partition) ?? earliest;
    if (end.isEmpty || end.lastEnqueuedOffset === after.offset) continue;
    if (savesFirst) writePosition(partition, { offset: end.lastEnqueuedOffset });
    writePosition(partition, await readRange(partition, after, end.lastEnqueuedSequenceNumber));
  }
}

let stopped = false;
process.once("SIGTERM", () => (stopped = true));
while (!stopped) {
  await microBatch().catch(processError);
  await sleep(500);
}
await client.close();
