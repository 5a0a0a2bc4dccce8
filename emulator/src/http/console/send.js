// The form that sends an event.

import { call } from "./api.js";
import { ask, box, check, el, field, toast } from "./dom.js";

/** @param {import("./events.js").Property[]} properties */
function asJson(properties) {
  const members = properties.map(({ name, type, value }) => {
    const plain = /^(u?(byte|short|int|long)|float|double|boolean|null)$/.test(type) && !/NaN|inf/.test(value);
    return `${JSON.stringify(name)}: ${plain ? value : JSON.stringify(value)}`;
  });
  return members.length ? `{${members.join(", ")}}` : "";
}

/** @param {string} text */
function parseProperties(text) {
  // Where the browser can, numbers go on as they were typed, and are not rounded on the way.
  const exact = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON).rawJSON;
  /** @param {string} _ @param {unknown} value @param {{ source: string }} [context] */
  const keep = (_, value, context) => (typeof value === "number" && exact && context ? exact(context.source) : value);
  try {
    return JSON.parse(text.trim() || "{}", keep);
  } catch {
    throw new SyntaxError('The properties must be a JSON object, such as {"level": 3}.');
  }
}

/** @param {string} hub @param {import("./events.js").StoredEvent} [model] an event to start from */
export function askToSend(hub, model) {
  const system = (/** @type {string} */ name) => model?.system_properties.find((each) => each.name === name)?.value;
  const body = el("textarea", { name: "body", rows: 7, spellcheck: "false" });
  body.value = model?.body ?? "";

  async function submit(/** @type {import("./dom.js").Values} */ values) {
    await call("POST", ["hubs", hub, "events"], {
      body: body.value,
      base64: "base64" in values,
      partition: values.partition ? Number(values.partition) : null,
      key: values.key || null,
      content_type: values.content_type || null,
      device: values.device || null,
      properties: parseProperties(values.properties),
    });
    toast(`Sent to ${hub}.`);
  }

  const partition = model && !model.key ? model.partition : "";
  ask(
    { title: `Send an event to ${hub}`, action: "Send", submit },
    el("label", {}, "Body", body),
    check("This is Base64, for a binary event", "base64", model?.base64 ?? false),
    field("Properties, as JSON", "properties", { value: asJson(model?.properties ?? []), placeholder: '{"level": 3}' }),
    box(
      "row fields",
      field("Key", "key", { value: model?.key ?? "" }),
      field("Partition", "partition", { type: "number", min: 0, value: partition, placeholder: "any" }),
    ),
    box(
      "row fields",
      field("Content type", "content_type", { value: system("content-type") ?? "" }),
      field("IoT Hub device", "device", { value: system("iothub-connection-device-id") ?? "" }),
    ),
  );
}
