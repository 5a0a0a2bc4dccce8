// Starts hubsim for tests, and gives each test a namespace of its own.
// Needs only Node and the binary, which it finds through HUBSIM_BIN or on the PATH.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const BINARY = process.env.HUBSIM_BIN ?? "hubsim";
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

/** A `hubsim` process on free ports. `ready` holds its ready file. */
export class Emulator {
  #process;

  static async start(...flags) {
    const scratch = await mkdtemp(join(tmpdir(), "hubsim-test-"));
    const readyFile = join(scratch, "ready.json");
    const child = spawn(BINARY, ["--ports", "auto", "--ready-file", readyFile, ...flags], {
      stdio: ["ignore", "ignore", "inherit"],
    });
    process.once("exit", () => child.kill());
    try {
      await once(child, "spawn");
      await waitFor(() => {
        if (child.exitCode !== null) throw new Error(`hubsim exited with status ${child.exitCode}`);
        return existsSync(readyFile);
      }, "hubsim to start");
      return new Emulator(child, JSON.parse(await readFile(readyFile, "utf8")));
    } catch (error) {
      child.kill();
      throw error;
    } finally {
      await rm(scratch, { recursive: true });
    }
  }

  constructor(child, ready) {
    this.#process = child;
    this.ready = ready;
    this.connectionString = ready.connection_string;
  }

  /** Runs a `hubsim` command against this emulator, and returns its JSON output. */
  async run(...command) {
    const flags = ["--admin", this.ready.http, "--json"];
    const { stdout } = await promisify(execFile)(BINARY, [...command, ...flags]);
    return stdout.trim() ? JSON.parse(stdout) : undefined;
  }

  async createNamespace() {
    const name = `test-${randomUUID().slice(0, 8)}`;
    return new Namespace(this, await this.run("namespace", "create", name));
  }

  async stop(signal = "SIGTERM") {
    if (this.#process.kill(signal)) await once(this.#process, "exit");
  }
}

/** Hubs, regions, a journal and a Blob account that no other test sees. */
export class Namespace {
  constructor(emulator, created) {
    this.emulator = emulator;
    this.name = created.name;
    this.connectionString = created.connection_string;
    this.blobConnectionString = created.blob_connection_string;
  }

  /** Runs a `hubsim` command in this namespace, and returns its JSON output. */
  run(...command) {
    return this.emulator.run(...command, "--namespace", this.name);
  }

  createHub(name, partitions = 1, groups = []) {
    const groupFlags = groups.flatMap((group) => ["--group", group]);
    return this.run("hub", "create", name, "--partitions", String(partitions), ...groupFlags);
  }

  /** What clients did and saw, oldest first: all entries, or those of the given kinds. */
  async journal(...kinds) {
    const { entries } = await this.run("journal");
    return entries.filter((entry) => kinds.length === 0 || kinds.includes(entry.kind));
  }
}
