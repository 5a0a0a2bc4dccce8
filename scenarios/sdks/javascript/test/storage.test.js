// The official Storage SDK, on the parts of the Blob endpoint that checkpoint stores leave alone.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { ContainerClient } from "@azure/storage-blob";

import { Emulator } from "../support.js";

const emulator = await Emulator.start();
after(() => emulator.stop());

async function newContainer() {
  const namespace = await emulator.createNamespace();
  const container = new ContainerClient(namespace.blobConnectionString, "hosts");
  await container.create();
  return container;
}

test("a blob that is uploaded in blocks comes back whole, in ranges", async () => {
  const blob = (await newContainer()).getBlockBlobClient("a folder/ü&.bin");
  const content = Buffer.from(Array.from({ length: 1_000_000 }, (_, index) => index % 251));
  await blob.uploadData(content, { maxSingleShotSize: 1, blockSize: 300_000 });
  assert.equal((await blob.getBlockList("committed")).committedBlocks.length, 4);
  assert.ok(content.equals(await blob.downloadToBuffer(0, undefined, { blockSize: 170_000 })));
});

test("metadata keys keep their spelling", async () => {
  const container = await newContainer();
  const metadata = { OwningHost: "one", epoch: "2" };
  await container.uploadBlockBlob("lease", "", 0, { metadata });
  const { value: listed } = await container.listBlobsFlat({ includeMetadata: true }).next();
  assert.deepEqual(listed.metadata, metadata);
});

test("only the holder of a lease can write, until it lets go", async () => {
  const blob = (await newContainer()).getBlockBlobClient("locks/host");
  await blob.upload("", 0);
  const [holder, rival] = [blob.getBlobLeaseClient(), blob.getBlobLeaseClient()];
  await holder.acquireLease(60);
  await assert.rejects(rival.acquireLease(60), { code: "LeaseAlreadyPresent" });
  await assert.rejects(blob.upload("x", 1), { code: "LeaseIdMissing" });
  await blob.upload("x", 1, { conditions: { leaseId: holder.leaseId } });
  await holder.releaseLease();
  await rival.acquireLease(60);
});

test("listings come in pages and in folders, and what is lacking says so", async () => {
  const container = await newContainer();
  for (const name of ["a/1", "a/2", "b", "c/1"]) await container.uploadBlockBlob(name, "", 0);
  const pages = [];
  for await (const { segment } of container.listBlobsByHierarchy("/").byPage({ maxPageSize: 2 })) {
    pages.push([...segment.blobPrefixes, ...segment.blobItems].map(({ name }) => name));
  }
  assert.deepEqual(pages, [["a/", "b"], ["c/"]]);
  await assert.rejects(container.getBlobClient("b").createSnapshot(), /comp=snapshot/);
});
