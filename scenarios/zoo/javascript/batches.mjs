// The SDK's processor, with a handler that takes a batch. The argument names the variant.

import { choose } from "./common.mjs";
import { blobStore, connect, earliest, handle, processError } from "./eventhubs.mjs";

async function handleAll(context, events, longest = 0) {
  for (const event of events) await handle(context, event, Math.random() * longest);
}

const handleSideBySide = (context, lanes) => Promise.all(lanes.map((lane) => handleAll(context, lane, 20)));

const keyOf = (event) => event.partitionKey ?? "";

function byKey(events) {
  const keys = [...new Set(events.map(keyOf))];
  return keys.map((key) => events.filter((event) => keyOf(event) === key));
}

const sound = {
  async batches(context, events) {
    await handleAll(context, events);
    await context.updateCheckpoint(events.at(-1));
  },

  async "sorted-by-key"(context, events) {
    await handleAll(context, events.toSorted((a, b) => keyOf(a).localeCompare(keyOf(b))));
    await context.updateCheckpoint(events.at(-1));
  },

  async "keys-in-parallel"(context, events) {
    await handleSideBySide(context, byKey(events));
    await context.updateCheckpoint(events.at(-1));
  },
};

const withOneBug = {
  async "batch-checkpoint-first"(context, events) {
    await context.updateCheckpoint(events.at(-1));
    await handleAll(context, events);
  },

  async "async-for-each"(context, events) {
    events.forEach(async (event) => await handle(context, event, 20));
    await context.updateCheckpoint(events.at(-1));
  },

  async "newest-first"(context, events) {
    await handleAll(context, events.toReversed());
    await context.updateCheckpoint(events.at(-1));
  },

  async "parallel-ignoring-keys"(context, events) {
    await handleSideBySide(context, events.map((event) => [event]));
    await context.updateCheckpoint(events.at(-1));
  },

  async "first-of-batch"(context, events) {
    await handleAll(context, events.slice(0, 1));
    await context.updateCheckpoint(events.at(-1));
  },
};

const handler = choose({ ...sound, ...withOneBug });

async function processEvents(events, context) {
  if (events.length) await handler(context, events);
}

const client = connect(blobStore());
client.subscribe(
  { processEvents, processError },
  { startPosition: earliest, maxBatchSize: 50, maxWaitTimeInSeconds: 1 },
);
process.once("SIGTERM", () => client.close());
