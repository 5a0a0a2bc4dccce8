import assert from "node:assert/strict";
import { it } from "node:test";
import { bodies, suite } from "../clients.js";

const NOT_FOUND = { code: "MessagingEntityNotFoundError" };
const OUT_OF_RANGE = { code: "ArgumentOutOfRangeError" };

const fails = (reader, expected) =>
  assert.rejects(async () => Promise.reject(await reader.failure()), expected);

/** A reader that has received an event, and so is attached. */
async function attachedReader(sdk, options) {
  const reader = sdk.reader(options);
  await reader.take(1);
  return reader;
}

suite("errors", (setUp) => {
  it("does not find an unknown hub or consumer group", async (t) => {
    const { sdk } = await setUp(t);
    const producer = sdk.producer({ hub: "missing" });

    await assert.rejects(producer.sendBatch([{ body: "lost" }]), NOT_FOUND);
    await assert.rejects(producer.getEventHubProperties(), NOT_FOUND);
    await fails(sdk.reader({ hub: "missing" }), NOT_FOUND);
    await fails(sdk.reader({ group: "missing" }), NOT_FOUND);
  });

  it("finds an unknown partition out of range", async (t) => {
    const { sdk } = await setUp(t);

    await assert.rejects(sdk.send(["lost"], { partitionId: "7" }), OUT_OF_RANGE);
    await assert.rejects(sdk.producer().getPartitionProperties("7"), OUT_OF_RANGE);
    await fails(sdk.reader({ partitionId: "7" }), OUT_OF_RANGE);
  });

  it("refuses a position past the end", async (t) => {
    const { sdk } = await setUp(t);
    await sdk.send(["only"]);

    await fails(sdk.reader({ startPosition: { sequenceNumber: 5 } }), {
      code: "ArgumentError",
      message: /sequence number '5' is invalid. The last sequence number in the system is '0'/,
    });
    await fails(sdk.reader({ startPosition: { offset: "9000" } }), {
      code: "ArgumentError",
      message: /offset '9000' is invalid. The last offset in the system is '0'/,
    });
  });

  it("rejects an oversized event, and the producer carries on", async (t) => {
    const { sdk } = await setUp(t);
    const producer = sdk.producer();

    await assert.rejects(producer.sendBatch([{ body: Buffer.alloc(1_100_000) }]), {
      code: "MessageTooLargeError",
    });
    await producer.sendBatch([{ body: "small" }]);
    assert.deepEqual(bodies(await sdk.read(1)), ["small"]);
  });

  it("lets a higher owner level displace a lower one, and names both", async (t) => {
    const { sdk } = await setUp(t);
    await sdk.send(["a"]);
    const low = await attachedReader(sdk, { identifier: "low", ownerLevel: 1 });
    await attachedReader(sdk, { identifier: "high", ownerLevel: 2 });

    await fails(low, {
      code: "ReceiverDisconnectedError",
      message: /New receiver 'high' with higher epoch of '2' is created.*'low'/,
    });
  });

  it("keeps lower levels and readers without one away from an owner", async (t) => {
    const { sdk } = await setUp(t);
    await sdk.send(["a"]);
    const owner = await attachedReader(sdk, { identifier: "owner", ownerLevel: 2 });

    await fails(sdk.reader({ ownerLevel: 1 }), {
      code: "ReceiverDisconnectedError",
      message: /'owner' with a higher epoch '2' already exists/,
    });
    await fails(sdk.reader(), {
      code: "ReceiverDisconnectedError",
      message: /non-epoch receiver is not allowed/,
    });
    await sdk.send(["b"]);
    assert.deepEqual(bodies(await owner.take(2)), ["a", "b"]);
  });

  it("refuses the sixth reader, naming the other five, until one leaves", async (t) => {
    const { sdk } = await setUp(t);
    await sdk.send(["a"]);
    const names = ["ant", "bee", "cat", "dog", "eel"].map((name) => `reader-${name}`);
    const readers = await Promise.all(names.map((identifier) => attachedReader(sdk, { identifier })));

    const error = await sdk.reader().failure();
    assert.equal(error.code, "QuotaExceededError");
    for (const name of names) assert.match(error.message, new RegExp(name));
    await readers[0].close();
    assert.deepEqual(bodies(await sdk.read(1)), ["a"]);
  });
});
