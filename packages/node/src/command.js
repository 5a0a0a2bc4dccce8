#!/usr/bin/env node
// The `hubsim` command.

const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { binary } = require("./binary.js");

try {
  const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
  // On Windows, Ctrl-C reaches the binary too, and any signal from here would kill it.
  process.on("SIGINT", () => process.platform === "win32" || child.kill("SIGINT"));
  process.on("SIGTERM", () => child.kill("SIGTERM"));
  child.on("exit", (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : status));
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}
