// Chromium, an emulator for each test, and the official SDK.

import { execFileSync } from "node:child_process";

import { EventHubConsumerClient, EventHubProducerClient, earliestEventPosition } from "@azure/event-hubs";
import { chromium } from "playwright-core";

import { Emulator, waitFor } from "../javascript/support.js";

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** An emulator that stops with the test, and ways to use it. */
export async function start(t, ...flags) {
  const emulator = await Emulator.start(...flags);
  const clients = [];
  t.after(async () => {
    await Promise.all(clients.map((client) => client.close()));
    await emulator.stop();
  });
  const { http, connection_string: connectionString } = emulator.ready;
  return {
    emulator,
    http,

    async send(hub, events, options) {
      const producer = new EventHubProducerClient(connectionString, hub);
      await producer.sendBatch(events, options).finally(() => producer.close());
    },

    /** Reads from the start until the test ends. The result fills as events come. */
    read(hub, { group = "$Default", ...options } = {}) {
      const consumer = new EventHubConsumerClient(group, connectionString, hub, options);
      clients.push(consumer);
      const events = [];
      const handlers = { processEvents: async (more) => void events.push(...more), processError: async () => {} };
      consumer.subscribe(handlers, { startPosition: earliestEventPosition, maxWaitTimeInSeconds: 0.2 });
      return { at: (index) => waitFor(() => events[index], `event ${index}`) };
    },

    /** Writes a blob with this metadata, as a checkpoint store would. */
    async keep(name, metadata) {
      const container = `${http}/devstoreaccount1/checkpoints`;
      await fetch(`${container}?restype=container`, { method: "PUT" });
      const pairs = Object.entries(metadata).map(([key, value]) => [`x-ms-meta-${key}`, value]);
      const headers = [["x-ms-blob-type", "BlockBlob"], ...pairs];
      const response = await fetch(`${container}/${encodeURIComponent(name)}`, { method: "PUT", headers });
      if (!response.ok) throw new Error(await response.text());
    },
  };
}
