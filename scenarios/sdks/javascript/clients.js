// SDK clients for one test: quick to retry, and closed when the test ends.

import { after, before, describe } from "node:test";
import {
  EventHubBufferedProducerClient,
  EventHubConsumerClient,
  EventHubProducerClient,
  earliestEventPosition,
} from "@azure/event-hubs";
import { Emulator, waitFor } from "./support.js";

export const HUB = "orders";
const retryOptions = { maxRetries: 2, retryDelayInMs: 100 };

export const bodies = (events) => events.map((event) => event.body);

/** Runs a file's tests side by side on one emulator. `define` gets `setUp(t, partitions)`. */
export function suite(name, define) {
  describe(name, { concurrency: true }, () => {
    let emulator;
    before(async () => (emulator = await Emulator.start()));
    after(() => emulator.stop());
    define(async (t, partitions = 1) => {
      const namespace = await emulator.createNamespace();
      await namespace.createHub(HUB, partitions, ["audit"]);
      return { namespace, sdk: new Sdk(t, namespace.connectionString) };
    });
  });
}

/** A subscription that keeps what it was given. */
class Reader {
  events = [];
  errors = [];
  #consumer;

  constructor(consumer, partitionId, options) {
    this.#consumer = consumer;
    const handlers = {
      processEvents: async (events, context) => {
        this.lastEnqueued = context.lastEnqueuedEventProperties;
        this.events.push(...events);
      },
      processError: async (error) => void this.errors.push(error),
    };
    if (partitionId === undefined) consumer.subscribe(handlers, options);
    else consumer.subscribe(partitionId, handlers, options);
  }

  /** Waits for `count` events in all, and returns every event so far. */
  async take(count) {
    await waitFor(() => this.events.length >= count || this.errors.length, `${count} events`);
    if (this.events.length < count) throw this.errors[0];
    return [...this.events];
  }

  /** Waits for the first error, and stops the reader, which would otherwise try again. */
  async failure() {
    const error = await waitFor(() => this.errors[0], "an error");
    await this.close();
    return error;
  }

  close() {
    return this.#consumer.close();
  }
}

export class Sdk {
  #connectionString;
  #clients = [];

  constructor(t, connectionString) {
    this.#connectionString = connectionString;
    t.after(() => Promise.all(this.#clients.map((client) => client.close())));
  }

  #keep(client) {
    this.#clients.push(client);
    return client;
  }

  producer({ hub = HUB, ...options } = {}) {
    options = { retryOptions, ...options };
    return this.#keep(new EventHubProducerClient(this.#connectionString, hub, options));
  }

  bufferedProducer(options) {
    options = { retryOptions, ...options };
    return this.#keep(new EventHubBufferedProducerClient(this.#connectionString, HUB, options));
  }

  consumer({ hub = HUB, group = "$Default", ...options } = {}) {
    options = { retryOptions, ...options };
    return this.#keep(new EventHubConsumerClient(group, this.#connectionString, hub, options));
  }

  /**
   * Starts receiving from the beginning, unless the options say otherwise. It takes all partitions
   * by default, since the SDK sends its identifier only then.
   */
  reader({ hub, group, identifier, partitionId, ...options } = {}) {
    return new Reader(this.consumer({ hub, group, identifier }), partitionId, {
      startPosition: earliestEventPosition,
      maxBatchSize: 100,
      ...options,
    });
  }

  /** Sends one batch on a connection of its own. */
  async send(texts, route) {
    const producer = this.producer();
    await producer.sendBatch(
      texts.map((body) => ({ body })),
      route,
    );
    await producer.close();
  }

  async read(count, options) {
    const reader = this.reader(options);
    const events = await reader.take(count);
    await reader.close();
    return events;
  }
}
