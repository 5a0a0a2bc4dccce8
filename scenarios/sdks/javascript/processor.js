// An application on the SDK's event processor, which checkpoints after every event.
//
// It takes its settings from the environment, prints a line of JSON for each event and error,
// and stops cleanly on SIGTERM. `--old` selects the last releases before geo-replication.

import { createRequire } from "node:module";
import { ContainerClient } from "@azure/storage-blob";

const [sdkPackage, storePackage] = process.argv.includes("--old")
  ? ["event-hubs-5", "checkpointstore-blob-1"]
  : ["@azure/event-hubs", "@azure/eventhubs-checkpointstore-blob"];
const require = createRequire(import.meta.url);
const { EventHubConsumerClient, earliestEventPosition } = require(sdkPackage);
const { BlobCheckpointStore } = require(storePackage);

const report = (fields) => console.log(JSON.stringify(fields));
report({ version: require(`${sdkPackage}/package.json`).version });

const { env } = process;
const client = new EventHubConsumerClient(
  env.EVENTHUB_CONSUMER_GROUP,
  env.EVENTHUB_CONNECTION_STRING,
  env.EVENTHUB_NAME,
  new BlobCheckpointStore(new ContainerClient(env.BLOB_CONNECTION_STRING, env.BLOB_CONTAINER)),
  {
    retryOptions: { retryDelayInMs: 100 },
    loadBalancingOptions: {
      strategy: "greedy",
      updateIntervalInMs: 500,
      partitionOwnershipExpirationIntervalInMs: 3000,
    },
  },
);

client.subscribe(
  {
    async processEvents(events, context) {
      for (const event of events) {
        report({
          partition: context.partitionId,
          sequence: event.sequenceNumber,
          offset: String(event.offset),
          body: event.body.toString(),
        });
        await context.updateCheckpoint(event);
      }
    },
    async processError(error) {
      const cause = error.errors?.at(-1) ?? error;
      report({ error: `${error.code ?? error.name}: ${cause.message}` });
    },
  },
  {
    startPosition: earliestEventPosition,
    skipParsingBodyAsJson: true,
    // After a lost connection the SDK waits out this time, a minute by default, to reconnect.
    maxWaitTimeInSeconds: 1,
  },
);

process.once("SIGTERM", () => client.close());
