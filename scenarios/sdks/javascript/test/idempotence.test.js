import assert from "node:assert/strict";
import { it } from "node:test";
import { bodies, suite } from "../clients.js";

const PARTITION = { partitionId: "0" };

// The SDK offers idempotence only on its buffered producer, which turns it on in the plain one
// through these fields. Setting them directly lets a test replay numbers.
function idempotentProducer(sdk, state) {
  const producer = sdk.producer();
  producer._enableIdempotentRetries = true;
  producer._partitionOptions = state && { 0: state };
  return producer;
}

const send = (producer, ...texts) =>
  producer.sendBatch(
    texts.map((body) => ({ body })),
    PARTITION,
  );

suite("idempotent producers", (setUp) => {
  it("accepts the buffered producer's events", async (t) => {
    const { sdk } = await setUp(t);
    const failures = [];
    const producer = sdk.bufferedProducer({
      enableIdempotentRetries: true,
      maxWaitTimeInMs: 50,
      onSendEventsErrorHandler: ({ error }) => failures.push(error),
    });
    for (const body of ["a", "b", "c"]) {
      await producer.enqueueEvent({ body }, PARTITION);
      await producer.flush();
    }

    assert.deepEqual(failures, []);
    assert.deepEqual(bodies(await sdk.read(3)), ["a", "b", "c"]);
  });

  it("stores a resent batch once", async (t) => {
    const { sdk } = await setUp(t);
    const state = { producerGroupId: 7, ownerLevel: 1, startingSequenceNumber: 10 };
    const first = idempotentProducer(sdk, state);
    await send(first, "a", "b");
    await first.close();

    const restarted = idempotentProducer(sdk, state);
    await send(restarted, "a", "b");
    await send(restarted, "c");

    assert.deepEqual(bodies(await sdk.read(3)), ["a", "b", "c"]);
  });

  it("tells a returning producer where it had got to", async (t) => {
    const { sdk } = await setUp(t);
    const first = idempotentProducer(sdk);
    await send(first, "a", "b", "c");
    const { producerGroupId, ownerLevel } = await first.getPartitionPublishingProperties("0");
    await first.close();

    const returning = idempotentProducer(sdk, { producerGroupId, ownerLevel });
    const state = await returning.getPartitionPublishingProperties("0");
    assert.equal(state.lastPublishedSequenceNumber, 3);
  });

  it("refuses a number from before the last batch", async (t) => {
    const { sdk } = await setUp(t);
    const identity = { producerGroupId: 7, ownerLevel: 1 };
    await send(idempotentProducer(sdk, identity), "a", "b", "c", "d", "e");

    const stale = idempotentProducer(sdk, { ...identity, startingSequenceNumber: 1 });
    await assert.rejects(send(stale, "f"), {
      code: "SequenceOutOfOrderError",
      message: /old sequence/,
    });
  });

  it("finds a negative state out of range", async (t) => {
    const { sdk } = await setUp(t);

    await assert.rejects(send(idempotentProducer(sdk, { ownerLevel: -1 }), "a"), {
      code: "ArgumentOutOfRangeError",
    });
  });

  it("fences a producer once one with a higher level has sent", async (t) => {
    const { sdk } = await setUp(t);
    const low = idempotentProducer(sdk, { producerGroupId: 7, ownerLevel: 1 });
    await send(low, "a");
    await send(idempotentProducer(sdk, { producerGroupId: 7, ownerLevel: 2 }), "b");

    await assert.rejects(send(low, "c"), {
      code: "ProducerDisconnectedError",
      message: /Received:1 Current:2/,
    });
    assert.deepEqual(bodies(await sdk.read(2)), ["a", "b"]);
  });
});
