// The SDK's processor, with a handler that takes one event. The argument names the variant.

import { choose, crash, firstTime, outputs, variant } from "./common.mjs";
import { blobStore, connect, earliest, handle, latest, processError } from "./eventhubs.mjs";

const counts = {};
const checkpointedAt = {};
const buffer = [];

const isBad = (context, event) => context.partitionId === "0" && event.sequenceNumber === 7;

function parse(context, event) {
  if (isBad(context, event)) throw new Error("cannot parse this order");
}

async function flush() {
  for (const [context, event] of buffer.splice(0)) await handle(context, event);
}

async function everyEvent(context, event, milliseconds) {
  await handle(context, event, milliseconds);
  await context.updateCheckpoint(event);
}

const byCount = (every) => async (context, event) => {
  await handle(context, event);
  counts[context.partitionId] = (counts[context.partitionId] ?? 0) + 1;
  if (counts[context.partitionId] % every === 0) await context.updateCheckpoint(event);
};

const sound = {
  ...Object.fromEntries(["every-event", "default-timers", ...outputs].map((name) => [name, everyEvent])),
  "every-25": byCount(25),
  "every-100": byCount(100),
  slow: (context, event) => everyEvent(context, event, 40),

  async "every-2s"(context, event) {
    await handle(context, event);
    if (Date.now() - (checkpointedAt[context.partitionId] ??= Date.now()) >= 2000) {
      await context.updateCheckpoint(event);
      checkpointedAt[context.partitionId] = Date.now();
    }
  },

  async "unawaited-checkpoint"(context, event) {
    await handle(context, event, 20);
    context.updateCheckpoint(event).catch(processError);
  },

  async "crashes-once"(context, event) {
    if (isBad(context, event) && firstTime()) crash();
    await everyEvent(context, event);
  },

  async "throws-once"(context, event) {
    // The SDK closes the partition, and opens it again at the checkpoint.
    if (isBad(context, event) && firstTime()) throw new Error("the database did not answer");
    await everyEvent(context, event);
  },
};

const withOneBug = {
  async "checkpoint-first"(context, event) {
    await context.updateCheckpoint(event);
    await handle(context, event);
  },

  async "hands-off"(context, event) {
    handle(context, event, 20);
    await context.updateCheckpoint(event);
  },

  async buffers(context, event) {
    buffer.push([context, event]);
    await context.updateCheckpoint(event);
  },

  async "drops-one-in-seven"(context, event) {
    if (event.sequenceNumber % 7 !== 3) await handle(context, event);
    await context.updateCheckpoint(event);
  },

  async "drops-all"(context, event) {
    await context.updateCheckpoint(event);
  },

  async "swallows-error"(context, event) {
    try {
      parse(context, event);
      await handle(context, event);
    } catch (error) {
      console.error("ignored:", error.message);
    }
    await context.updateCheckpoint(event);
  },

  async "always-crashes"(context, event) {
    if (isBad(context, event)) crash();
    await everyEvent(context, event);
  },

  async "always-throws"(context, event) {
    parse(context, event);
    await everyEvent(context, event);
  },

  // The bugs of these two are below.
  "starts-at-end": everyEvent,
  "ignores-checkpoints": everyEvent,
};

const handler = choose({ ...sound, ...withOneBug });
const store = blobStore();
const options = { startPosition: earliest };
// After a lost connection the SDK waits out this time, a minute by default, to reconnect.
if (variant !== "default-timers") options.maxWaitTimeInSeconds = 1;
if (variant === "buffers") setInterval(flush, 1000).unref();
if (variant === "starts-at-end") options.startPosition = latest;
if (variant === "ignores-checkpoints") {
  const stored = store.listCheckpoints.bind(store);
  store.listCheckpoints = async (...hub) => (await stored(...hub)).map((each) => ({ ...each, offset: latest.offset }));
}

async function processEvents(events, context) {
  for (const event of events) await handler(context, event);
}

const client = connect(store);
client.subscribe({ processEvents, processError }, options);
process.once("SIGTERM", () => client.close().then(flush));
