// Consumers on KafkaJS, which commits an offset once eachMessage has returned for it.
// The argument names the variant.

import { createRequire } from "node:module";
import { choose, work } from "./common.mjs";

const { Kafka, logLevel } = createRequire(new URL("../../sdks/kafka/", import.meta.url))("kafkajs");
const { env } = process;

const handle = ({ partition, message }) => work(partition, message.offset, message.value, 20);

const eachMessage = choose({
  "each-message": async (event) => {
    await handle(event);
  },
  // The bug: nothing waits for the work.
  "hands-off": async (event) => {
    handle(event);
  },
});

const consumer = new Kafka({
  brokers: [env.KAFKA_BOOTSTRAP_SERVERS],
  sasl: { mechanism: "plain", username: "$ConnectionString", password: env.EVENTHUB_CONNECTION_STRING },
  logLevel: logLevel.ERROR,
}).consumer({
  groupId: env.EVENTHUB_CONSUMER_GROUP,
  sessionTimeout: 6000,
  heartbeatInterval: 300,
  maxWaitTimeInMs: 300,
});

process.once("SIGTERM", () => consumer.disconnect());
await consumer.connect();
await consumer.subscribe({ topic: env.EVENTHUB_NAME, fromBeginning: true });
await consumer.run({ eachMessage });
