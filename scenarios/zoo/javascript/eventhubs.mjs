// What the applications on @azure/event-hubs share. `--old` selects release 5.12.

import { createRequire } from "node:module";
import { variant, work } from "./common.mjs";

const require = createRequire(new URL("../../sdks/javascript/", import.meta.url));
const [sdkPackage, storePackage] = process.argv.includes("--old")
  ? ["event-hubs-5", "checkpointstore-blob-1"]
  : ["@azure/event-hubs", "@azure/eventhubs-checkpointstore-blob"];
const sdk = require(sdkPackage);
const { BlobCheckpointStore } = require(storePackage);
const { ContainerClient } = require("@azure/storage-blob");
const { env } = process;

export const { earliestEventPosition: earliest, latestEventPosition: latest } = sdk;

const shortTimers = {
  retryOptions: { retryDelayInMs: 100 },
  loadBalancingOptions: {
    strategy: "greedy",
    updateIntervalInMs: 500,
    partitionOwnershipExpirationIntervalInMs: 3000,
  },
};

export const container = (options) => new ContainerClient(env.BLOB_CONNECTION_STRING, env.BLOB_CONTAINER, options);
export const blobStore = () => new BlobCheckpointStore(container());

export function connect(store) {
  const hub = [env.EVENTHUB_CONSUMER_GROUP, env.EVENTHUB_CONNECTION_STRING, env.EVENTHUB_NAME];
  const timers = variant === "default-timers" ? {} : shortTimers;
  return store
    ? new sdk.EventHubConsumerClient(...hub, store, timers)
    : new sdk.EventHubConsumerClient(...hub, timers);
}

export const handle = (context, event, milliseconds) =>
  work(context.partitionId, event.offset, event.body, milliseconds);

export async function processError(error) {
  console.error(`error: ${error.code ?? error.name}: ${(error.errors?.at(-1) ?? error).message}`);
}

export const producer = (hub) =>
  new sdk.EventHubProducerClient(env.EVENTHUB_CONNECTION_STRING, hub, { retryOptions: shortTimers.retryOptions });

/** Gives each batch that is not empty to `onBatch`. Resolves when SIGTERM has closed the client. */
export async function consume(onBatch) {
  const client = connect(blobStore());
  const processEvents = async (events, context) => events.length && onBatch(events, context);
  client.subscribe({ processEvents, processError }, { startPosition: earliest, maxBatchSize: 50, maxWaitTimeInSeconds: 0.2 });
  await new Promise((resolve) => process.once("SIGTERM", resolve));
  await client.close();
}
