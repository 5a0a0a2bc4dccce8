const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { test } = require("node:test");
const { Emulator, drill } = require("hubsim");

const shared = Emulator.start();

test("events come back whole, in order, and past a page", async () => {
  const namespace = await (await shared).createNamespace();
  await namespace.createHub("eu/orders", 2);
  await namespace.send("eu/orders", Buffer.from([255, 0]), { partition: 1, properties: { n: 1 } });
  const texts = Array.from({ length: 600 }, (_, number) => `é${number}`);
  for (const text of texts) await namespace.send("eu/orders", text, { key: "customer" });
  const events = await namespace.waitForEvents("eu/orders", 601);
  const first = events.find((event) => !event.key);
  assert.deepEqual([[...first.body], first.partition, first.properties], [[255, 0], 1, { n: "1" }]);
  assert.deepEqual(events.filter((event) => event.key).map((event) => event.text), texts);
  await assert.rejects(namespace.waitForEvents("eu/orders", 602, 0), /601 of 602/);
});

test("a namespace has what the config and the test make", async () => {
  const namespace = await (await shared).createNamespace("Config.json");
  await namespace.createGroup("invoices", "billing");
  await namespace.createContainer("leases");
  await assert.rejects(namespace.createContainer("leases"), { code: "exists" });
  assert.deepEqual((await namespace.run("hub", "show", "invoices")).groups, ["$Default", "audit", "billing"]);
  await namespace.delete();
  await assert.rejects(namespace.events("invoices"), { code: "not-found" });
});

test("faults and failovers", async () => {
  const namespace = await (await shared).createNamespace();
  await namespace.createHub("orders");
  await namespace.addFault("busy", { hub: "orders" });
  await assert.rejects(namespace.send("orders", "refused"), { code: "busy" });
  await namespace.clearFaults();
  await namespace.enableGeo("east", "west");
  await namespace.pauseReplication();
  await namespace.send("orders", "lost");
  assert.equal(await namespace.failover("west", { forced: true }), 1);
  assert.equal((await namespace.journal("failover")).length, 1);
});

test("one with a key is joined, and outlives the guest", async () => {
  const host = await Emulator.start("--key", "admin=se=cret");
  await assert.rejects(Emulator.join(host.ready.http), /InvalidSignature/);
  const guest = await Emulator.join(host.ready.amqp, "admin=se=cret");
  await guest.createNamespace("Config.json");
  await guest.stop();
  assert.equal((await host.run("namespace", "list")).length, 2);
  await host.stop();
  await assert.rejects(host.createNamespace(), /no hubsim answers/);
});

// No engine runs: an emulator's AMQP port stands in for the mapped one.
test("a container gives Kafka settings that work through one port", async () => {
  const { HubsimContainer, StartedHubsimContainer } = require("hubsim/testcontainers");
  const { Kafka, logLevel } = require("kafkajs");
  assert.deepEqual(new HubsimContainer().exposedPorts, [5672]);
  const mapped = { 5672: (await shared).ready.amqp.split(":")[1] };
  const container = new StartedHubsimContainer({ getHost: () => "127.0.0.1", getMappedPort: (port) => mapped[port] });
  const namespace = await (await container.emulator()).createNamespace("Config.json");
  const producer = new Kafka({ ...namespace.kafkaSettings, logLevel: logLevel.NOTHING }).producer();
  await producer.connect();
  await producer.send({ topic: "invoices", messages: [{ value: "by Kafka" }] }).finally(() => producer.disconnect());
  assert.equal((await namespace.events("invoices"))[0].text, "by Kafka");
});

test("a start that fails says why", async () => {
  const port = (await shared).ready.amqp.split(":")[1];
  await assert.rejects(Emulator.start("--amqp-port", port), new RegExp(`did not start.*${port}`, "s"));
});

test("a drill gives a report that fails the test", async () => {
  (await drill("planned-failover")).assertPassed();
  const report = await drill("forced-failover", [], ["--generation", "js-6"]);
  assert.ok(report.verdict === "fail" && report.json.skipped > 0);
  assert.throws(() => report.assertPassed(), /skipped/);
  await assert.rejects(drill("no-such-drill"), /no-such-drill/);
});

test("the command passes on its arguments and its status", () => {
  assert.match(execSync("npx --no-install hubsim drill list", { encoding: "utf8" }), /forced-failover/);
  assert.throws(() => execSync("npx --no-install hubsim --no-such-flag", { stdio: "ignore" }), { status: 2 });
});
