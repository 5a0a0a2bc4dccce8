import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { describe, it } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { ContainerClient } from "@azure/storage-blob";
import { HUB, Sdk, bodies } from "../clients.js";
import { Emulator } from "../support.js";

const PROGRAM = fileURLToPath(new URL("../round-trip.js", import.meta.url));
const [ADMIN, SENDER] = ["admin=admin-secret", "sender=send-secret"];
process.env.HUBSIM_KEY = `${ADMIN};${SENDER}:send`;

async function strict(t) {
  const emulator = await Emulator.start("--auth", "strict", "--hub", `${HUB}:1`);
  t.after(() => emulator.stop());
  return emulator;
}

/** Nothing is inherited, and each variable that names a source of tokens leads to hubsim. */
async function roundTrip({ ready }, transport, overrides = {}) {
  const env = {
    NODE_EXTRA_CA_CERTS: ready.ca_file,
    AZURE_TOKEN_CREDENTIALS: "ManagedIdentityCredential",
    IDENTITY_ENDPOINT: `${ready.http}/msi/token`,
    IDENTITY_HEADER: ADMIN,
    AZURE_POD_IDENTITY_AUTHORITY_HOST: ready.http,
    ...overrides,
  };
  const words = [PROGRAM, ready.amqps, HUB, transport];
  return (await promisify(execFile)(process.execPath, words, { env, timeout: 120_000 })).stdout;
}

describe("security", { concurrency: true }, () => {
  for (const transport of ["tls", "websocket"]) {
    it(`takes DefaultAzureCredential over ${transport}`, async (t) => {
      assert.equal(await roundTrip(await strict(t), transport), "received\n");
    });
  }

  it("gives a managed identity only its key's rights", async (t) => {
    const outcome = await roundTrip(await strict(t), "tls", { IDENTITY_HEADER: SENDER });
    assert.match(outcome, /^UnauthorizedError: .*'Listen' claim/);
  });

  it("refuses a wrong key, an expired token and a token for another hub", async (t) => {
    const emulator = await strict(t);
    const sdk = (credential) =>
      new Sdk(t, `Endpoint=sb://${emulator.ready.amqp};${credential};UseDevelopmentEmulator=true`);
    const signed = async (...flags) =>
      sdk(`SharedAccessSignature=${(await emulator.run("token", ...flags)).token}`);

    for (const [refused, message] of [
      [sdk("SharedAccessKeyName=admin;SharedAccessKey=wrong"), /^InvalidSignature:/],
      [await signed("--ttl", "0s"), /^ExpiredToken:/],
      [await signed("other"), /^InvalidAudience:/],
    ]) {
      const producer = refused.producer({ retryOptions: { maxRetries: 0 } });
      const expected = { code: "UnauthorizedError", message };
      await assert.rejects(producer.sendBatch([{ body: "lost" }]), expected);
    }
    await (await signed(HUB)).send(["kept"]);
    assert.deepEqual(bodies(await new Sdk(t, emulator.connectionString).read(1)), ["kept"]);
  });

  it("signs Blob requests with the account's key", async (t) => {
    const text = (await strict(t)).ready.blob_connection_string;
    const container = new ContainerClient(text, "checkpoints");
    await container.create({ metadata: { a_b: "1", a1: "2" } });
    await container.uploadBlockBlob("a b/$default/0", "text", 4);
    const listed = await container.listBlobsFlat({ prefix: "a b/", includeMetadata: true }).next();
    assert.equal(listed.value.name, "a b/$default/0");

    const wrong = new ContainerClient(text.replace("AccountKey=", "AccountKey=AAAA"), "other");
    await assert.rejects(wrong.create(), { code: "AuthenticationFailed" });
  });

  it("is told that the server is busy past its throughput units", async (t) => {
    const emulator = await strict(t);
    await emulator.run("limits", "set", "--units", "1");
    const options = { retryOptions: { maxRetries: 0 } };
    const producer = new Sdk(t, emulator.connectionString).producer(options);
    const batch = Array.from({ length: 5000 }, () => ({ body: "" }));
    const flood = async () => {
      for (let sent = 0; sent < 20; sent++) await producer.sendBatch(batch);
    };
    await assert.rejects(flood, { code: "ServerBusyError", retryable: true });
  });
});
