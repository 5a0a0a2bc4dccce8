// One event, whole.

import { address, call, get } from "./api.js";
import { box, button, card, el, link, note, table, toast, update } from "./dom.js";
import { bodyBytes, hexDump, indentedJson, size } from "./format.js";
import { askToSend } from "./send.js";

/** Laying out a megabyte of text takes a browser a while, so that waits until it is asked for. */
const AT_FIRST = 32_000;

/** @param {import("./events.js").StoredEvent} event */
function bodyCard(event) {
  const element = el("section", { class: "card" });
  const bytes = bodyBytes(event);
  const text = new TextDecoder().decode(bytes);
  const json = event.base64 ? undefined : indentedJson(text);

  /** @param {string} form @param {number} limit */
  function draw(form, limit = AT_FIRST) {
    const whole = form === "Hex" ? bytes : form === "JSON" && json ? json : text;
    const shown = typeof whole === "string" ? whole.slice(0, limit) : hexDump(whole.subarray(0, limit));
    const forms = ["JSON", "Text", "Hex"].map((name) =>
      button(name, () => draw(name), { "aria-pressed": String(name === form), disabled: name === "JSON" && !json }),
    );
    const focused = [...element.querySelectorAll("button")].findIndex((each) => each === document.activeElement);
    update(
      element,
      box("row", el("h2", {}, `Body, ${size(event.body_bytes)}`), ...forms),
      bytes.length ? el("pre", { class: form === "Hex" && "hex", tabindex: 0 }, shown) : note("It is empty."),
      whole.length > limit && box("row", note("This is the start."), button("Show all", () => draw(form, Infinity))),
    );
    element.querySelectorAll("button")[focused]?.focus();
  }

  draw(json ? "JSON" : event.base64 ? "Hex" : "Text");
  return element;
}

/** @param {import("./events.js").Property[]} properties */
function propertyTable(properties) {
  const rows = properties.map(({ name, value, type }) => [name, value, el("span", { class: "muted" }, type)]);
  return rows.length ? table(["Name|wrap mono", "Value|wrap mono", "Type|number"], rows) : note("There are none.");
}

/** @param {string} hub @param {string} partition @param {string} sequence @returns {import("./dom.js").View} */
export function eventView(hub, partition, sequence) {
  const live = box("stack");
  const path = ["hubs", hub, "partitions", partition, "events", sequence];

  async function resend() {
    await call("POST", [...path, "resend"]);
    toast(`A copy is in partition ${partition}.`);
  }

  async function refresh() {
    if (live.hasChildNodes()) return;
    /** @type {import("./events.js").StoredEvent} */
    const event = await get(path);
    const enqueued = new Date(event.enqueued).toISOString();
    const facts = [event.partition, event.sequence, event.segment || "–", event.offset, enqueued, event.key ?? "–"];
    live.append(
      box(
        "row",
        el("h1", {}, link(address(["hubs", hub]), hub), ` / partition ${partition} / event ${sequence}`),
        button("Resend", resend),
        button("Edit and send", () => askToSend(hub, event)),
      ),
      box("card", table(["Partition", "Sequence", "Segment", "Offset", "Enqueued", "Key|wrap"], [facts])),
      bodyCard(event),
      card("Properties", propertyTable(event.properties)),
      card("System properties", propertyTable(event.system_properties)),
    );
  }

  return { nodes: [live], refresh };
}
