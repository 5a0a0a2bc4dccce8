import assert from "node:assert/strict";
import { EventHubProducerClient } from "@azure/event-hubs";
import { Emulator } from "hubsim";

const namespace = await (await Emulator.startOrJoin()).createNamespace();
await namespace.createHub("orders", 4);
const producer = new EventHubProducerClient(namespace.connectionString, "orders");
await producer.sendBatch([{ body: { total: 12 } }]).finally(() => producer.close());
assert.deepEqual((await namespace.waitForEvents("orders", 1))[0].json(), { total: 12 });
