// The HTTP send, judged by curl and the official SDK; the metrics, judged by promtool; and the console's routes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHmac } from "node:crypto";
import { test } from "node:test";

import { waitFor } from "../javascript/support.js";
import { start } from "./support.js";

/** Returns the status. */
function curl(...words) {
  const said = execFileSync("curl", ["-s", "--noproxy", "*", "-w", "%{http_code}", ...words], { encoding: "utf8" });
  return Number(said.slice(-3));
}

const headers = (...lines) => lines.flatMap((line) => ["-H", line]);

test("an SDK reads what curl sent, with its key and its typed properties", async (t) => {
  const { http, read } = await start(t, "--hub", "eh1:1");
  const broker = 'BrokerProperties: {"PartitionKey":"k","MessageId":"m","CorrelationId":"c"}';
  const own = ["level: 3", "big: 5000000000", "ratio: 0.5", "urgent: true", 'code: "007"', "city: Zürich"];
  assert.equal(curl("-d", '{"a":1}', ...headers(broker, ...own), `${http}/eh1/messages?api-version=2014-01`), 201);
  const batch = '[{"Body":"two","UserProperties":{"n":2,"s":"x"}}]';
  const kind = headers("Content-Type: application/vnd.microsoft.servicebus.json");
  assert.equal(curl("-d", batch, ...kind, `${http}/eh1/partitions/0/messages`), 201);

  const received = read("eh1");
  const [first, second] = [await received.at(0), await received.at(1)];
  assert.deepEqual([first.body, first.partitionKey, first.messageId, first.correlationId], [{ a: 1 }, "k", "m", "c"]);
  assert.deepEqual(first.properties, { level: 3, big: 5e9, ratio: 0.5, urgent: true, code: "007", city: "Zürich" });
  assert.deepEqual([String(second.body), second.properties], ["two", { n: 2, s: "x" }]);
});

test("over HTTPS and under strict auth, only a good token with the send right stores anything", async (t) => {
  const keys = ["admin=a:manage", "sender=s:send", "reader=r:listen"].flatMap((key) => ["--key", key]);
  const { http, emulator, read } = await start(t, "--hub", "eh1:1", "--auth", "strict", ...keys);
  const origin = http.replace("http:", "https:");
  const token = (name, key, entity, seconds = 600) => {
    const [resource, expiry] = [encodeURIComponent(`${origin}/${entity}`), Math.floor(Date.now() / 1000) + seconds];
    const signature = encodeURIComponent(createHmac("sha256", key).update(`${resource}\n${expiry}`).digest("base64"));
    return headers(`Authorization: SharedAccessSignature sr=${resource}&sig=${signature}&se=${expiry}&skn=${name}`);
  };
  const send = (body, credential) =>
    curl("--cacert", emulator.ready.ca_file, "-d", body, ...credential, `${origin}/eh1/messages`);
  const bad = [[], token("sender", "x", "eh1"), token("reader", "r", "eh1"), token("sender", "s", "eh2")];
  for (const credential of [...bad, token("sender", "s", "eh1", -3600)]) assert.equal(send("bad", credential), 401);
  assert.equal(send("good", token("sender", "s", "eh1")), 201);
  assert.equal(String((await read("eh1").at(0)).body), "good");
  assert.deepEqual([curl(`${http}/metrics`), curl("-u", "admin:a", `${http}/metrics`)], [401, 200]);
});

test("promtool accepts the metrics, and they count what happened", async (t) => {
  const { http, emulator, send, read, keep } = await start(t, "--hub", "eh1:1:audit", "--regions", "east,west");
  await send("eh1", [{ body: 0 }, { body: 1 }, { body: 2 }]);
  await emulator.run("geo", "pause");
  await send("eh1", [{ body: 3 }, { body: 4 }]);
  await read("eh1").at(4);
  await keep("localhost/eh1/audit/checkpoint/0", { offset: "1:0:0", sequencenumber: "0" });
  assert.equal(curl("-d", "x", `${http}/none/messages`), 404);

  const text = await (await fetch(`${http}/metrics`)).text();
  const check = (input) => execFileSync("promtool", ["check", "metrics"], { input, stdio: "pipe" });
  check(text);
  assert.throws(() => check(text.replaceAll("_total", "")), "promtool sees a planted fault");
  const samples = text.replaceAll(/hubsim_|namespace="emulatorNs1",?/g, "").split("\n");
  const expected = [
    'incoming_requests_total{hub="eh1"} 2',
    'incoming_messages_total{hub="eh1"} 5',
    'outgoing_messages_total{hub="eh1"} 5',
    'replication_lag_messages{hub="eh1",region="west"} 2',
    'backlog_messages{hub="eh1",group="audit",protocol="amqp",partition="0"} 4',
    'backlog_messages{hub="eh1",group="$Default",protocol="amqp",partition="0"} 0',
    "user_errors_total{} 1",
    "throttled_requests_total{} 0",
  ];
  assert.deepEqual(expected.filter((line) => !samples.includes(line)), [], text);
});

test("events that have moved to a remote tier are listed, searched and counted as backlog", async (t) => {
  const tiers = ["--tier", "cold=scratch", "--tier-chunk-size", "1MiB", "--tier-local-retention", "1s"];
  const { http, send, keep } = await start(t, "--hub", "eh1:1", ...tiers);
  const get = async (path) => (await fetch(`${http}/api/v1/${path}`)).json();
  for (let index = 0; index < 8; index++) await send("eh1", [{ body: Buffer.alloc(600_000, `event-${index} `) }]);
  await waitFor(async () => (await get("traffic"))[0].bytes < 2_000_000, "old chunks to leave the local disk");
  const numbers = async (query) => (await get(`hubs/eh1/events?${query}`)).events.map((event) => event.sequence);
  assert.deepEqual(await numbers("search=event-1"), [1]);
  assert.deepEqual(await numbers("from=earliest"), [0, 1, 2, 3, 4, 5, 6, 7]);
  await keep("localhost/eh1/$default/checkpoint/0", { sequencenumber: "2" });
  assert.equal((await get("consumers")).groups[0].partitions[0].backlog.backlog, 5);
});
