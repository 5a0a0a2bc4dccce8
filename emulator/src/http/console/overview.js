// How to connect, which hubs there are, and how fast events come and go.

import { address, call, get } from "./api.js";
import { ask, box, button, card, copyable, el, field, link, note, table, update } from "./dom.js";
import { number, size } from "./format.js";
import { askToSend } from "./send.js";

/**
 * @typedef {{ hub: string, partitions: number, readers: number, events: number, bytes: number,
 *   incoming_events: number, outgoing_events: number }} Traffic
 */

/** Rates are averaged over this many refreshes. */
const WINDOW = 4;

function askToCreate() {
  const submit = async (/** @type {import("./dom.js").Values} */ { name, partitions, groups }) => {
    const named = groups.split(/[\s,]+/).filter(Boolean);
    await call("POST", ["hubs"], { name, partitions: Number(partitions), groups: named });
  };
  ask(
    { title: "Create a hub", action: "Create", submit },
    field("Name", "name", { required: true }),
    field("Partitions", "partitions", { type: "number", min: 1, max: 1024, value: 4, required: true }),
    field("Consumer groups, besides $Default", "groups", { placeholder: "billing, audit" }),
  );
}

/** @param {string} hub @param {{ name: string, default: boolean }} namespace */
function firstSteps(hub, namespace) {
  const elsewhere = location.port === "5300" ? "" : ` --admin ${location.origin}`;
  const within = namespace.default ? "" : ` --namespace ${namespace.name}`;
  return card(
    "No events yet",
    note("Give an SDK the connection string below, or send one by hand."),
    copyable("Command line", `hubsim send ${hub} hello${elsewhere}${within}`),
    namespace.default && copyable("HTTP", `curl -d hello ${location.origin}/${hub}/messages`),
    box("row", button("Send an event", () => askToSend(hub), { class: "primary" })),
  );
}

/** @returns {import("./dom.js").View} */
export function overviewView() {
  const live = box("stack");
  /** @type {{ at: number, hubs: Map<string, Traffic> }[]} */
  let samples = [];

  async function refresh() {
    const namespace = await get(["namespace"]);
    /** @type {Traffic[]} */
    const hubs = await get(["traffic"]);
    const now = performance.now();
    samples = [...samples.slice(-WINDOW), { at: now, hubs: new Map(hubs.map((hub) => [hub.hub, hub])) }];
    /** @param {Traffic} hub @param {"incoming_events" | "outgoing_events"} counter */
    const rate = (hub, counter) => {
      const grown = hub[counter] - (samples[0].hubs.get(hub.hub)?.[counter] ?? 0);
      return grown > 0 ? (1000 * grown) / (now - samples[0].at) : 0;
    };
    const perSecond = (/** @type {number} */ value) => (value > 0 && value < 10 ? value.toFixed(1) : number(value));
    const total = (/** @type {(hub: Traffic) => number} */ of) => hubs.reduce((sum, hub) => sum + of(hub), 0);
    const tiles = [
      ["Events in, per second", perSecond(total((hub) => rate(hub, "incoming_events")))],
      ["Events out, per second", perSecond(total((hub) => rate(hub, "outgoing_events")))],
      ["Events stored", number(total((hub) => hub.events))],
      ["Readers", number(total((hub) => hub.readers))],
    ];
    const rows = hubs.map((hub) => [
      link(address(["hubs", hub.hub]), hub.hub),
      ...[hub.partitions, hub.readers, hub.events].map(number),
      size(hub.bytes),
      perSecond(rate(hub, "incoming_events")),
      perSecond(rate(hub, "outgoing_events")),
    ]);
    const headings = ["Partitions", "Readers", "Events", "Size", "In/s", "Out/s"].map((name) => `${name}|number`);
    update(
      live,
      hubs.length > 0 && total((hub) => hub.events) === 0
        ? firstSteps(hubs[0].hub, namespace)
        : box("tiles", ...tiles.map(([label, value]) => box("card", note(label), el("strong", {}, value)))),
      card(
        "Connection strings",
        copyable("Event Hubs", namespace.connection_string),
        copyable("Blob Storage", namespace.blob_connection_string),
      ),
      box(
        "card",
        box("row", el("h2", {}, "Hubs"), button("Create a hub", askToCreate)),
        rows.length ? table(["Name", ...headings], rows) : note("This namespace has no hubs."),
      ),
    );
  }

  return { nodes: [el("h1", {}, "Overview"), live], refresh };
}
