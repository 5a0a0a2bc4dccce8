// Adding faults, watching them strike, and taking them away.

import { call, get } from "./api.js";
import { badge, box, button, card, choice, el, field, form, note, table, update } from "./dom.js";
import { number } from "./format.js";

/** @typedef {{ name: string, hits: number, active: boolean, fault: Record<string, string | number | string[] | null> }} Status */

const EFFECTS = {
  busy: "Refuses with server-busy.",
  delay: "Holds the answer back.",
  error: "Refuses with the chosen error.",
  detach: "Detaches the link.",
  drop: "Resets the connection.",
  silence: "Stops answering on the connection, until the fault ends.",
  "lose-ack": "Stores a send, and closes the connection instead of acknowledging it.",
  outage: "Makes the Blob endpoint answer 503.",
  withhold: "Keeps back a stored checkpoint's answer, or a reader's events, until the fault ends.",
};
const OPERATIONS = ["", "send", "receive", "attach", "management", "authenticate", "blob", "checkpoint"];
const ERRORS = ["internal", "timeout", "unauthorized", "not-found", "disabled", "quota"];

function addForm() {
  const submit = (/** @type {import("./dom.js").Values} */ values) => {
    const given = Object.entries(values).filter(([, value]) => value);
    const typed = given.map(([name, value]) => [
      name,
      name === "on" ? [value] : ["partition", "count", "chance"].includes(name) ? Number(value) : value,
    ]);
    return call("POST", ["faults"], Object.fromEntries(typed));
  };
  const effect = choice("Effect", "effect", Object.keys(EFFECTS));
  const details = { delay: field("Delay", "delay", { value: "500ms" }), error: choice("Error", "error", ERRORS) };
  const about = el("p", { class: "muted grow" });
  const showDetails = () => {
    const chosen = /** @type {keyof EFFECTS} */ (effect.querySelector("select")?.value);
    update(about, EFFECTS[chosen]);
    for (const [name, label] of Object.entries(details)) {
      label.hidden = name !== chosen;
      label.control?.toggleAttribute("disabled", label.hidden);
    }
  };
  effect.addEventListener("change", showDetails);
  showDetails();
  const any = { placeholder: "any" };
  return form(
    submit,
    box(
      "row fields",
      effect,
      ...Object.values(details),
      choice("Strikes", "on", OPERATIONS, "", "what the effect suits"),
      field("Name", "name", { placeholder: "made up" }),
    ),
    box(
      "row fields",
      field("Hub", "hub", any),
      field("Partition", "partition", { type: "number", min: 0, ...any }),
      field("Consumer group", "group", any),
      field("Client identifier", "identifier", any),
    ),
    box(
      "row fields",
      field("At most this many times", "count", { type: "number", min: 1, placeholder: "no limit" }),
      field("For how long", "duration", { placeholder: "such as 30s" }),
      field("Chance, from 0 to 1", "chance", { type: "number", min: 0, max: 1, step: "any", placeholder: "1" }),
    ),
    box("row", about, el("button", { class: "primary" }, "Add the fault")),
  );
}

/** @param {Status} status */
function row({ name, fault, hits, active }) {
  const listed = (/** @type {string[]} */ keys) =>
    keys.flatMap((key) => (fault[key] === null ? [] : `${key} ${fault[key]}`)).join(", ") || "–";
  return [
    name,
    [fault.effect, fault.delay, fault.error].filter(Boolean).join(" "),
    String(fault.on).replaceAll(",", ", "),
    listed(["hub", "partition", "group", "identifier"]),
    listed(["count", "duration", "chance"]),
    number(hits),
    active ? badge("active", "warn") : badge("spent"),
    button("Remove", () => call("DELETE", ["faults", name]), { "aria-label": `Remove ${name}` }),
  ];
}

/** @returns {import("./dom.js").View} */
export function faultsView() {
  const live = box("stack");

  async function refresh() {
    /** @type {Status[]} */
    const faults = await get(["faults"]);
    const headings = ["Name", "Effect", "Strikes", "Aim|wrap", "Limit", "Hits|number", "State", "Actions|number"];
    update(live, faults.length ? table(headings, faults.map(row)) : note("There are none, so nothing goes wrong on purpose."));
  }

  return { nodes: [el("h1", {}, "Faults"), card("In this namespace", live), card("Add a fault", addForm())], refresh };
}
