import assert from "node:assert/strict";
import { it } from "node:test";
import { latestEventPosition } from "@azure/event-hubs";
import { HUB, bodies, suite } from "../clients.js";
import { waitFor } from "../support.js";

suite("receiving", (setUp) => {
  it("starts at the right event from every kind of position", async (t) => {
    const { sdk } = await setUp(t);
    // Enqueued times have milliseconds. Each send opens a connection, which takes longer.
    for (const text of ["a", "b", "c"]) await sdk.send([text]);
    const [, b] = await sdk.read(3);
    const first = async (startPosition) => (await sdk.read(1, { startPosition }))[0].body;

    assert.equal(await first({ offset: b.offset }), "c");
    assert.equal(await first({ offset: b.offset, isInclusive: true }), "b");
    assert.equal(await first({ sequenceNumber: 1 }), "c");
    assert.equal(await first({ sequenceNumber: 1, isInclusive: true }), "b");
    assert.equal(await first({ enqueuedOn: b.enqueuedTimeUtc }), "c");
  });

  it("gives a reader at the latest position only what is sent afterwards", async (t) => {
    const { sdk, namespace } = await setUp(t);
    await sdk.send(["before"]);
    const reader = sdk.reader({ startPosition: latestEventPosition, group: "audit" });
    await waitFor(async () => (await namespace.journal("attached")).length, "the reader to attach");
    await sdk.send(["after"]);

    assert.deepEqual(bodies(await reader.take(1)), ["after"]);
  });

  it("reports hub and partition properties", async (t) => {
    const { sdk } = await setUp(t, 2);
    await sdk.send(["a", "b", "c"], { partitionId: "0" });
    const [, , last] = await sdk.read(3, { partitionId: "0" });
    const consumer = sdk.consumer();

    const { createdOn, ...hub } = await consumer.getEventHubProperties();
    assert.deepEqual(hub, { name: HUB, partitionIds: ["0", "1"], isGeoDrEnabled: false });
    assert.ok(Math.abs(Date.now() - createdOn) < 600_000);
    assert.deepEqual(await consumer.getPartitionProperties("0"), {
      eventHubName: HUB,
      partitionId: "0",
      beginningSequenceNumber: 0,
      lastEnqueuedSequenceNumber: 2,
      lastEnqueuedOffset: last.offset,
      lastEnqueuedOnUtc: last.enqueuedTimeUtc,
      isEmpty: false,
    });
    const unused = await consumer.getPartitionProperties("1");
    assert.deepEqual([unused.isEmpty, unused.lastEnqueuedSequenceNumber], [true, -1]);
  });

  it("tells a tracking reader of the last enqueued event", async (t) => {
    const { sdk } = await setUp(t);
    await sdk.send(["a", "b", "c"]);
    const reader = sdk.reader({ trackLastEnqueuedEventProperties: true });
    const [, , last] = await reader.take(3);

    const { retrievedOn, ...tracked } = reader.lastEnqueued;
    assert.deepEqual(tracked, {
      sequenceNumber: 2,
      offset: last.offset,
      enqueuedOn: last.enqueuedTimeUtc,
    });
    assert.ok(retrievedOn >= last.enqueuedTimeUtc);
  });
});
