// Consumers that send an invoice to the hub `invoices` for each order, and print nothing.

import { setTimeout as sleep } from "node:timers/promises";
import { choose } from "./common.mjs";
import { consume, processError, producer } from "./eventhubs.mjs";

const invoices = producer("invoices");
const send = (orders) => invoices.sendBatch(orders.map(({ body }) => ({ body: { invoiceFor: body.id } })));

async function insist(orders) {
  for (;;) {
    try {
      return await send(orders);
    } catch (error) {
      await processError(error);
      await sleep(200);
    }
  }
}

const forward = choose({
  forwards: insist,
  // The bug: nothing waits for the send.
  "unawaited-send": async (orders) => void insist(orders),
  // The bug: if this throws, the SDK reports it, and goes on to the next batch.
  "throws-when-throttled": send,
});

consume(async (orders, context) => {
  await forward(orders);
  await context.updateCheckpoint(orders.at(-1));
}).then(() => invoices.close());
