// Regions and their lag, each partition's segments, and the controls for a failover.

import { address, call, get } from "./api.js";
import { ask, badge, box, button, card, check, el, field, form, link, note, table, toast, update } from "./dom.js";
import { count, number } from "./format.js";

/**
 * @typedef {{ name: string, role: string, paused: boolean, delay: string, lag_events: number, lag: string }} Region
 * @typedef {{ enabled: boolean, state: string, mode: string, max_lag: string | null, segment: number,
 *   regions: Region[], partitions: { hub: string, partition: number }[] }} Status
 */

const DRAWINGS_PER_PAGE = 16;

/** The one place where text is parsed: the emulator's own drawings, in which it has escaped every name. */
const drawings = /** @type {any} */ (window).trustedTypes?.createPolicy("timeline", { createHTML: String });

/** @param {string} svg */
function picture(svg) {
  return new DOMParser().parseFromString(drawings?.createHTML(svg) ?? svg, "image/svg+xml").documentElement;
}

/** @param {{ lost: { events: number }[] }} failover */
const lost = (failover) => count(failover.lost.reduce((sum, range) => sum + range.events, 0), "event");

/** @param {string} to */
async function askToFailOver(to) {
  const rehearsal = await call("POST", ["geo", "failover"], { to, forced: true, dry_run: true });
  const submit = async (/** @type {import("./dom.js").Values} */ values) => {
    const failover = await call("POST", ["geo", "failover"], { to, forced: "forced" in values });
    toast(`${to} is the primary. Lost: ${lost(failover)}.`);
  };
  ask(
    { title: `Fail over to ${to}`, action: "Fail over", danger: true, submit },
    note(`A planned failover waits until ${to} has every event, and loses none.`),
    check(`Force it: switch at once, and lose ${lost(rehearsal)} as things stand`, "forced", false),
  );
}

/** @param {Region} region */
function regionRow({ name, role, paused, delay, lag_events, lag }) {
  if (role === "primary") return [name, badge("primary", "good"), "–", "–", "–", ""];
  const pause = () => call("PATCH", ["geo"], { region: name, paused: !paused });
  return [
    name,
    badge(paused ? "secondary, paused" : "secondary", paused ? "warn" : ""),
    delay === "0s" ? "none" : delay,
    number(lag_events),
    lag.replace(/ \d+ms$/, ""),
    box(
      "row",
      button(paused ? "Resume" : "Pause", pause),
      button("Fail over", () => askToFailOver(name), { class: "danger" }),
    ),
  ];
}

/** @param {Status} status */
function regionsCard(status) {
  const limit = status.max_lag ? `, up to a lag of ${status.max_lag}` : "";
  return box(
    "card",
    box(
      "row",
      el("h2", {}, "Regions"),
      status.state !== "steady" && badge(status.state, "warn"),
      note(`Segment ${status.segment} · ${status.mode}${limit}`),
    ),
    table(["Region", "Role", "Delay", "Events behind|number", "Lag|number", "Actions|number"], status.regions.map(regionRow)),
  );
}

/** @param {Status} status @param {URLSearchParams} query */
async function segmentsCard(status, query) {
  const hubs = Map.groupBy(status.partitions, (partition) => partition.hub);
  const hub = [query.get("hub") ?? "", ...hubs.keys()].find((name) => hubs.has(name));
  if (!hub) return undefined;
  const first = Number(query.get("first")) || 0;
  /** @type {{ partition: number, svg: string }[]} */
  const drawn = await get(["hubs", hub, "timelines"], { first });
  const page = (/** @type {number} */ start, /** @type {string} */ label) =>
    start >= 0 && start < (hubs.get(hub)?.length ?? 0) && link(address(["geo"], { hub, first: start }), label);
  const others = [...hubs.keys()].filter((name) => name !== hub);
  return box(
    "card",
    box(
      "row",
      el("h2", {}, `Segments of ${hub}`),
      others.length > 0 && note("Other hubs:"),
      ...others.map((name) => link(address(["geo"], { hub: name }), name)),
    ),
    note("Blue events are kept, and red ones were lost in a forced failover. Triangles are checkpoints."),
    ...drawn.map(({ partition, svg }) => box("scroll drawing", el("h3", {}, `Partition ${partition}`), picture(svg))),
    box("row", page(first - DRAWINGS_PER_PAGE, "Earlier partitions"), page(first + DRAWINGS_PER_PAGE, "Later partitions")),
  );
}

/** @param {URLSearchParams} query @returns {import("./dom.js").View} */
export function geoView(query) {
  const live = box("stack");
  const enable = card(
    "Geo-replication is off",
    note("Turn it on to pause the copy, fail over, and see what your consumers make of it."),
    form(
      ({ regions }) => call("POST", ["geo", "enable"], { regions: regions.split(/[\s,]+/).filter(Boolean) }),
      box(
        "row fields",
        field("Regions, the primary first", "regions", { value: "east, west", required: true }),
        el("button", { class: "primary" }, "Turn it on"),
      ),
    ),
  );

  async function refresh() {
    /** @type {Status} */
    const status = await get(["geo"]);
    const segments = status.segment > 0 && (await segmentsCard(status, query));
    enable.hidden = status.enabled;
    update(live, status.enabled && regionsCard(status), segments);
  }

  return { nodes: [el("h1", {}, "Geo-replication"), enable, live], refresh };
}
