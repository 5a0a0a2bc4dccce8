// What the suites on Node.js share: the npm package, from its source, and waiting on a condition.

import { setTimeout as sleep } from "node:timers/promises";

export { Emulator } from "../../../packages/node/src/index.js";

const PATIENCE_MS = 60_000;

/** Polls until `probe` gives something truthy, and returns that. */
export async function waitFor(probe, what) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const found = await probe();
    if (found) return found;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(50);
  }
}
