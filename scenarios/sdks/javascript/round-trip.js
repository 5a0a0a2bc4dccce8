// Sends an event and reads it back as production code would: TLS and DefaultAzureCredential.
//
//   node round-trip.js HOST:PORT HUB tls|websocket
//
// It is a program of its own because Node reads NODE_EXTRA_CA_CERTS only when it starts.

import { Socket } from "node:net";
import {
  EventHubConsumerClient,
  EventHubProducerClient,
  earliestEventPosition,
} from "@azure/event-hubs";
import { DefaultAzureCredential } from "@azure/identity";
import WebSocket from "ws";

// Whatever a library decides to dial, nothing leaves this machine.
const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...args) {
  const { host } = args.flat()[0];
  if (!["localhost", "127.0.0.1"].includes(host)) throw new Error(`${host} is not on loopback`);
  return connect.apply(this, args);
};

// Several frames, TLS records and WebSocket messages.
const body = "0123456789".repeat(30_000);
const [address, hub, transport] = process.argv.slice(2);
const credential = new DefaultAzureCredential();
const options = {
  customEndpointAddress: `sb://${address}`,
  retryOptions: { maxRetries: 0 },
  webSocketOptions: transport === "websocket" ? { webSocket: WebSocket } : undefined,
};
const producer = new EventHubProducerClient("localhost", hub, credential, options);
const consumer = new EventHubConsumerClient("$Default", "localhost", hub, credential, options);

try {
  await producer.sendBatch([{ body }]);
  const event = await new Promise((resolve, reject) => {
    const processEvents = async (events) => events.forEach(resolve);
    const start = { startPosition: earliestEventPosition };
    consumer.subscribe("0", { processEvents, processError: async (error) => reject(error) }, start);
  });
  console.log(event.body === body ? "received" : "damaged");
} catch (error) {
  console.log(`${error.code ?? error.name}: ${error.message}`);
} finally {
  await Promise.all([producer.close(), consumer.close()]);
}
