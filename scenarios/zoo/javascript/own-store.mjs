// One instance that reads every partition and keeps its own positions, in files or in blobs.

import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { choose, readPosition, variant, writePosition } from "./common.mjs";
import { connect, container, earliest, handle, latest, processError } from "./eventhubs.mjs";

const files = {
  load: (partition) => readPosition(partition) ?? earliest,
  save: (partition, event) => writePosition(partition, { offset: event.offset }),
};

const positions = container({ retryOptions: { maxTries: 1 } });
const blobOf = (partition) => positions.getBlockBlobClient(`positions/${partition}.json`);

const blobs = {
  async load(partition) {
    for (;;) {
      try {
        return await json((await blobOf(partition).download()).readableStreamBody);
      } catch (error) {
        if (error.statusCode === 404) return earliest;
        console.error("cannot load the position:", error.code);
        if (variant === "outage-as-empty") return latest;
        await sleep(500);
      }
    }
  },

  async save(partition, event) {
    const position = JSON.stringify({ offset: event.offset });
    await blobOf(partition)
      .upload(position, position.length)
      .catch((error) => console.error("the next event will save the position:", error.code));
  },
};

const store = choose({
  "own-file": files,
  "own-blob": blobs,
  // One bug each.
  "own-file-saved-first": files,
  "own-blob-saved-first": blobs,
  "outage-as-empty": blobs,
  // The SDK starts after the position that it is given.
  "off-by-one": {
    ...files,
    save: (partition, event) => writePosition(partition, { sequenceNumber: event.sequenceNumber + 1 }),
  },
});

async function processEvents(events, context) {
  for (const event of events) {
    if (variant.endsWith("saved-first")) {
      await store.save(context.partitionId, event);
      await handle(context, event, 20);
    } else {
      await handle(context, event, 20);
      await store.save(context.partitionId, event);
    }
  }
}

const client = connect();
const startPosition = {};
for (const partition of await client.getPartitionIds()) startPosition[partition] = await store.load(partition);
client.subscribe({ processEvents, processError }, { startPosition, maxWaitTimeInSeconds: 1 });
process.once("SIGTERM", () => client.close());
