// What the JavaScript applications share: the variant, the work, and the marker that follows it.

import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { formatWithOptions } from "node:util";

export const variant = process.argv[2];

/** The variants that differ only in how they print. */
export const outputs = ["long-lines", "json-logs", "coloured", "id-markers", "no-markers"];

export function choose(variants) {
  if (Object.hasOwn(variants, variant)) return variants[variant];
  console.error(`unknown variant '${variant}'; choose from: ${Object.keys(variants).join(", ")}`);
  process.exit(2);
}

const scratch = (name) => join(process.env.HUBSIM_SCRATCH, name);

export function readPosition(partition) {
  const file = scratch(`position-${partition}`);
  return existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : undefined;
}

/** Replaces the file in one step, so that a kill cannot leave half a position. */
export function writePosition(partition, position) {
  const draft = scratch(`draft-${process.pid}`);
  writeFileSync(draft, JSON.stringify(position));
  renameSync(draft, scratch(`position-${partition}`));
}

/** True once in a run, however often the application is restarted. */
export function firstTime() {
  if (existsSync(scratch("happened"))) return false;
  writeFileSync(scratch("happened"), "");
  return true;
}

export function crash() {
  console.error("fatal: cannot parse this order");
  process.exit(1);
}

/** Stands for the application's real work, and says when it is finished. */
export async function work(partition, offset, body, milliseconds = 0) {
  if (milliseconds) await sleep(milliseconds);
  const marker = `HUBSIM processed ${partition} ${offset}`;
  switch (variant) {
    case "no-markers":
      return;
    case "id-markers":
      return console.log(`HUBSIM processed ${body.id}`);
    case "long-lines":
      // The length varies, so that some markers lie across byte 4,096.
      return console.log(`DEBUG payload=${"x".repeat(4040 + Math.random() * 47)} ${marker}`);
    case "json-logs":
      return console.log(JSON.stringify({ level: "info", msg: marker, at: Date.now() }));
    case "coloured":
      // This is what console.log makes of a number on a colour terminal.
      return console.log(formatWithOptions({ colors: true }, "HUBSIM processed", Number(partition), offset));
    default:
      return console.log(marker);
  }
}
