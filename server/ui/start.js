// A form from a workflow's parameters.

import { get, parse, post, query } from "./api.js";
import { field, form, h, heading, notify, put, select } from "./dom.js";
import { runHref } from "./format.js";

/** The control for a parameter, and how to read what it holds. Left empty, it is not given. */
function control(schema, required) {
  const options = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const words = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  if (options) {
    const all = [["", ""], ...options.map((value) => [JSON.stringify(value), words(value)])];
    return [select({ required }, all, JSON.stringify(schema.default)), parse];
  }
  const placeholder = schema.default === undefined ? null : words(schema.default);
  const read = schema.type === "string" ? String : schema.type ? parse : parseOrText;
  if (schema.writeOnly) return [h("input", { type: "password", autocomplete: "off", required }), read];
  if (schema.type === "integer" || schema.type === "number") return [h("input", { inputmode: "decimal", required, placeholder }), read];
  return [h("textarea", { rows: read === parse ? 4 : 1, required, placeholder }), read];
}

function parseOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

function formOf({ name, description, parameters }) {
  const fields = Object.entries(parameters.properties).map(([key, schema]) => {
    const required = parameters.required.includes(key);
    const [input, read] = control(schema, required);
    const kind = ["array", "object"].includes(schema.type) ? `${schema.type}, as JSON` : schema.type;
    const hint = [[kind, required && "required"].filter(Boolean).join(", "), schema.description].filter(Boolean).join(". ");
    return { key, input, read, kind, element: field(key, input, hint) };
  });
  // If an answer is lost, sending the form again starts no second run.
  const run_id = [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => (byte % 32).toString(32)).join("");

  async function send() {
    const given = fields.filter(({ input }) => input.value !== "").map(({ key, input, read, kind }) => {
      try {
        return [key, read(input.value)];
      } catch (error) {
        input.focus();
        throw new Error(`${key} is no ${kind}: ${error.message}`);
      }
    });
    await post("runs", { workflow: name, params: Object.fromEntries(given), run_id });
    location.hash = runHref(run_id);
  }
  return form({ class: "card" }, send, h("h2", {}, name), h("p", { class: "quiet prose" }, description),
    fields.map(({ element }) => element), h("button", { class: "primary" }, "Start"));
}

export function start({ workflow }) {
  const page = h("div", { class: "narrow" });
  get("workflows").then((all) => {
    const chosen = all.find(({ name }) => name === workflow) ?? all[0];
    const link = ({ name }) => h("a", { href: `#/start${query({ workflow: name })}`, "aria-current": name === chosen.name && "page" }, name);
    put(page, heading("Start a run"), all.length > 1 && h("nav", { class: "row head", "aria-label": "Workflows" }, all.map(link)),
      chosen ? formOf(chosen) : h("p", { class: "card quiet" }, "This server has no workflows. Start it with their files: wf server flow.yaml"));
  }, (error) => notify(error.message));
  return page;
}
