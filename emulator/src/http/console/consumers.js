// Who is reading, how far behind each group is, and who was refused.

import { address, get } from "./api.js";
import { badge, box, card, el, link, note, table, update } from "./dom.js";
import { count, number, ranges, time } from "./format.js";

/**
 * @typedef {{ identifier: string | null, library: string | null, owner_level: number | null }} Reader
 * @typedef {{ partition: number, readers: Reader[], owner: string | null, problem: string | null,
 *   checkpoint: { container: string, blob: string, offset: string | null, sequence: number | null,
 *     metadata: Record<string, string> } | null,
 *   backlog: { backlog: number, naive: number, phantom: number, ambiguous: boolean } | null }} Row
 * @typedef {{ hub: string, group: string, kafka: boolean, partitions: Row[] }} Group
 * @typedef {{ at: string, operation: string, identifier: string | null, hub: string | null,
 *   group: string | null, partition: number | null, code: string, reason: string }} Refusal
 */

const nameOf = (/** @type {Reader} */ reader) => reader.identifier ?? "(no identifier)";
const titleOf = (/** @type {Group} */ { group, kafka }) => (kafka ? `${group || "no group"} (Kafka)` : group);
const backlogOf = (/** @type {Row[]} */ rows) => rows.reduce((sum, row) => sum + (row.backlog?.backlog ?? 0), 0);

/** @param {Group} group @param {Refusal[]} refusals */
function clientRows(group, refusals) {
  const { hub, partitions } = group;
  const held = partitions.flatMap((row) => row.readers.map((reader) => ({ reader, row })));
  const clients = Map.groupBy(held, ({ reader }) => JSON.stringify([reader.identifier, reader.library]));
  return [...clients.values()].map((own) => {
    const [{ reader }, rows] = [own[0], [...new Set(own.map(({ row }) => row))]];
    const refused = refusals.filter(({ identifier }) => identifier && identifier === reader.identifier);
    return [
      nameOf(reader),
      reader.library ?? "–",
      `${hub} / ${titleOf(group)}`,
      ranges(rows.map((row) => row.partition)),
      number(backlogOf(rows)),
      refused.length ? badge(`${refused.length}, last ${refused[0].code}`, "bad") : "–",
    ];
  });
}

/** @param {Row} row */
function remark({ problem, backlog, checkpoint }) {
  if (!backlog) return el("span", { class: "problem" }, problem);
  if (backlog.phantom) return badge(`past ${count(backlog.phantom, "lost event")}`, "bad");
  if (backlog.ambiguous) return badge("may name a lost event", "warn");
  return checkpoint && backlog.naive !== backlog.backlog && `Subtracting would give ${number(backlog.naive)}`;
}

/** @param {Row} row @param {boolean} kafka */
function mark({ checkpoint }, kafka) {
  if (!checkpoint) return "–";
  if (kafka) return `committed offset ${checkpoint.metadata["kafka-offset"]}`;
  const { container, blob, sequence, offset } = checkpoint;
  return el("span", { title: `${container}/${blob}` }, `sequence ${sequence ?? "–"}, offset ${offset ?? "–"}`);
}

/** @param {Group} group */
function groupCard(group) {
  const { hub, kafka, partitions } = group;
  const rows = partitions.map((row) => [
    row.partition,
    row.readers.map(nameOf).join(", ") || "–",
    row.owner ?? "–",
    mark(row, kafka),
    number(row.backlog?.backlog),
    remark(row),
  ]);
  const behind = backlogOf(partitions);
  const unknown = partitions.some((row) => row.problem);
  return el(
    "section",
    { class: "card" },
    box(
      "row",
      el("h2", {}, link(address(["hubs", hub]), hub), ` / ${titleOf(group)}`),
      behind ? badge(`${count(behind, "event")} behind`, "warn") : !unknown && badge("caught up", "good"),
    ),
    table(["Partition", "Reading|wrap", "Owner|wrap", "Checkpoint|wrap", "Backlog|number", "Note|wrap"], rows),
  );
}

/** @returns {import("./dom.js").View} */
export function consumersView() {
  const live = box("stack");

  async function refresh() {
    /** @type {{ groups: Group[], refusals: Refusal[] }} */
    const { groups, refusals } = await get(["consumers"]);
    const clients = groups.flatMap((group) => clientRows(group, refusals));
    const refused = refusals.map((each) => [
      time(each.at),
      each.identifier ?? "–",
      each.operation,
      [each.hub, each.group, each.partition].filter((part) => part !== null).join(" / ") || "–",
      badge(each.code, "bad"),
      each.reason,
    ]);
    const headings = ["Identifier|wrap", "Library|wrap", "Group", "Partitions|wrap", "Backlog|number", "Refusals"];
    update(
      live,
      card("Connected clients", clients.length ? table(headings, clients) : note("Nobody is reading.")),
      ...groups.map(groupCard),
      card(
        "Recent refusals",
        refused.length
          ? table(["Time (UTC)", "Client|wrap", "Request", "Target|wrap", "Code", "Reason|wrap"], refused)
          : note("No request has been refused."),
      ),
    );
  }

  return { nodes: [el("h1", {}, "Consumers"), live], refresh };
}
