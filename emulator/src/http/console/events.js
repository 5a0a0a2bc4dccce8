// Browsing, following and searching a hub's events.

import { Refused, address, get } from "./api.js";
import { box, button, card, check, el, field, form, link, note, table, update } from "./dom.js";
import { bodyBytes, count, hex, size, time } from "./format.js";

/**
 * @typedef {{ name: string, type: string, value: string }} Property
 * @typedef {{ partition: number, sequence: number, segment: number, offset: string, enqueued: string,
 *   key: string | null, body: string, base64: boolean, body_bytes: number, properties: Property[],
 *   system_properties: Property[] }} StoredEvent
 */

const PAGE = 50;
/** Older rows make way, so that paging on and on leaves the page quick. */
const MAX_ROWS = 1000;
/** A search goes on by itself for this many requests, each of which does a bounded amount of work. */
const SEARCH_REQUESTS = 20;

/** @param {string} hub @param {URLSearchParams} query */
export function eventList(hub, query) {
  let filter = Object.fromEntries(["partition", "from", "search"].map((name) => [name, query.get(name) ?? ""]));
  /** @type {StoredEvent[]} */
  let events = [];
  /** @type {string | null} */
  let next = null;
  let [examined, latestLoad, loading, problem, hubState] = [0, 0, false, "", ""];

  const results = box("stack");
  const fromTheEnd = () => ["", "latest"].includes(filter.from);
  const followLabel = check("Follow", "follow", fromTheEnd() && !filter.search);
  const follow = /** @type {HTMLInputElement} */ (followLabel.control);
  follow.disabled = !fromTheEnd();

  /** @param {string | null} cursor @param {number} requests */
  async function load(cursor, requests) {
    const own = ++latestLoad;
    let [found, seen] = cursor ? [events, examined] : [[], 0];
    const wanted = found.length + PAGE;
    try {
      do {
        const page = await get(["hubs", hub, "events"], { ...filter, cursor, limit: wanted - found.length });
        if (own !== latestLoad) return;
        [found, seen, cursor] = [[...found, ...page.events], seen + page.examined, page.next];
        loading = cursor !== null && found.length < wanted && --requests > 0 && results.isConnected;
        [events, examined, next, problem] = [found.slice(-MAX_ROWS), seen, cursor, ""];
        draw();
      } while (loading);
    } catch (error) {
      if (!(error instanceof Refused && [400, 404, 409].includes(error.status))) throw error;
      [events, next, loading, problem] = [[], null, false, error.message];
      draw();
    }
  }

  function more() {
    follow.checked = false;
    return load(next, SEARCH_REQUESTS);
  }

  function draw() {
    const rows = events.map((event) => [
      link(address(["hubs", hub, event.partition, event.sequence]), time(event.enqueued)),
      event.partition,
      event.sequence,
      event.key,
      size(event.body_bytes),
      event.base64 ? el("span", { class: "muted" }, hex(bodyBytes(event))) : event.body,
    ]);
    const headings = ["Enqueued (UTC)", "Partition|number minor", "Sequence|number minor", "Key|short minor"];
    const searched = `${count(events.length, "hit")} in ${count(examined, "event")}${loading ? ", searching…" : ""}`;
    const listed = `${count(events.length, "event")}, ${fromTheEnd() ? "newest" : "oldest"} first`;
    const status = filter.search ? searched : rows.length ? listed : "No events here yet.";
    update(
      results,
      rows.length > 0 && table([...headings, "Size|number minor", "Body|rest mono"], rows),
      box(
        "row",
        problem ? el("p", { class: "problem", role: "alert" }, problem) : note(status),
        next !== null && !loading && button(filter.search ? "Search further" : "Show more", more),
      ),
    );
  }

  const controls = form(
    ({ partition, from, search }) => {
      filter = { partition, from: from.trim(), search };
      history.replaceState(null, "", address(["hubs", hub], filter));
      follow.disabled = !fromTheEnd();
      follow.checked = fromTheEnd() && !search;
      return load(null, SEARCH_REQUESTS);
    },
    box(
      "row fields",
      field("Search", "search", { type: "search", value: filter.search, placeholder: "in body, key or properties" }),
      field("Partition", "partition", { type: "number", min: 0, value: filter.partition, placeholder: "all" }),
      field("From", "from", { value: filter.from, placeholder: "latest, earliest, a number or a time" }),
      el("button", {}, "Show"),
      followLabel,
    ),
  );

  /** @param {string} state changes whenever the hub's events do */
  async function refresh(state) {
    // Rows hold still while the keyboard is among them.
    const following = follow.checked && !results.contains(document.activeElement);
    if (hubState && !(following && state !== hubState)) return;
    await load(null, 1);
    hubState = state;
  }

  return { node: card("Events", controls, results), refresh };
}
