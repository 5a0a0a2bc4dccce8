import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { it } from "node:test";
import { bodies, suite } from "../clients.js";

const partitionOfKey = JSON.parse(
  readFileSync(new URL("../../partition-of-key.json", import.meta.url), "utf8"),
);

async function eventCounts(client) {
  const ids = await client.getPartitionIds();
  const partitions = await Promise.all(ids.map((id) => client.getPartitionProperties(id)));
  return partitions.map((partition) => partition.lastEnqueuedSequenceNumber + 1);
}

suite("sending", (setUp) => {
  it("spreads batches sent to the hub over its partitions", async (t) => {
    const { sdk } = await setUp(t, 4);
    const producer = sdk.producer();
    for (let sent = 0; sent < 8; sent++) await producer.sendBatch([{ body: 1 }, { body: 2 }]);

    assert.deepEqual(await eventCounts(producer), [4, 4, 4, 4]);
  });

  it("keeps a batch sent to a partition there, in order", async (t) => {
    const { sdk } = await setUp(t, 3);
    await sdk.send(["a", "b", "c"], { partitionId: "2" });

    const events = await sdk.read(3, { partitionId: "2" });
    assert.deepEqual(bodies(events), ["a", "b", "c"]);
    assert.deepEqual(
      events.map((event) => event.sequenceNumber),
      [0, 1, 2],
    );
    assert.deepEqual(await eventCounts(sdk.producer()), [0, 0, 3]);
  });

  it("puts keys where the service puts them", async (t) => {
    const { sdk } = await setUp(t, 4);
    const producer = sdk.producer();
    for (const key of Object.keys(partitionOfKey)) {
      await producer.sendBatch([{ body: key }], { partitionKey: key });
    }

    const found = {};
    for (const [partition, count] of (await eventCounts(producer)).entries()) {
      for (const event of await sdk.read(count, { partitionId: String(partition) })) {
        assert.equal(event.partitionKey, event.body);
        found[event.body] = String(partition);
      }
    }
    assert.deepEqual(found, partitionOfKey);
  });

  it("returns properties as they were sent", async (t) => {
    const { sdk } = await setUp(t);
    const sent = {
      body: { order: 1, lines: ["a", "b"] },
      messageId: "message-1",
      correlationId: 42,
      contentType: "application/json",
      properties: { text: "Zürich", small: -7, large: 2 ** 40, fraction: 1.5, flag: true },
    };
    await sdk.producer().sendBatch([sent]);

    const [{ body, messageId, correlationId, contentType, properties }] = await sdk.read(1);
    assert.deepEqual({ body, messageId, correlationId, contentType, properties }, sent);
  });

  it("returns every kind of body", async (t) => {
    const { sdk } = await setUp(t);
    const sent = [
      { bodyType: "data", body: Buffer.from([0, 255, 1]) },
      { bodyType: "sequence", body: [1, "two", true] },
      { bodyType: "value", body: { answer: [42, "x"] } },
      { bodyType: "data", body: null },
    ];
    await sdk.producer().sendBatch(sent);

    const events = await sdk.read(4);
    assert.deepEqual(
      events.map((event) => ({ bodyType: event.getRawAmqpMessage().bodyType, body: event.body })),
      sent,
    );
  });

  it("carries an event of nearly a megabyte across many frames", async (t) => {
    const { sdk } = await setUp(t);
    const body = Buffer.from(Array.from({ length: 1_040_000 }, (_, index) => index % 251));
    const producer = sdk.producer();
    const batch = await producer.createBatch();
    assert.equal(batch.maxSizeInBytes, 1_048_576);
    assert.ok(batch.tryAdd({ body }));
    await producer.sendBatch(batch);

    const [event] = await sdk.read(1, { skipParsingBodyAsJson: true });
    assert.ok(body.equals(event.body));
  });

  it("delivers a backlog larger than the session window, in order", async (t) => {
    const { sdk } = await setUp(t);
    const numbers = Array.from({ length: 5000 }, (_, index) => index);
    await sdk.send(numbers);

    assert.deepEqual(bodies(await sdk.read(numbers.length, { maxBatchSize: 2000 })), numbers);
  });
});
