// Values as people read them.

import { query, runPath } from "./api.js";
import { h } from "./dom.js";

export const number = (value) => value?.toLocaleString("en-US");

export function duration(milliseconds) {
  if (milliseconds == null) return null;
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const [larger, smaller, units] = seconds < 3600 ? [60, 1, ["min", "s"]] : seconds < 86400 ? [3600, 60, ["h", "min"]] : [86400, 3600, ["d", "h"]];
  return `${Math.floor(seconds / larger)} ${units[0]} ${Math.floor((seconds % larger) / smaller)} ${units[1]}`;
}

export const took = ({ started_at, ended_at }) => (started_at && ended_at ? duration(new Date(ended_at) - new Date(started_at)) : null);

export const dollars = (usd) => (usd == null ? null : `$${usd.toFixed(usd < 1 ? 4 : 2)}`);

export function cost(usage) {
  if (!usage?.calls) return null;
  return usage.cost_usd == null ? "unpriced" : dollars(usage.cost_usd) + (usage.unpriced_calls ? " + unpriced" : "");
}

export const tokens = (usage) => (usage?.calls ? `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out` : null);

const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const time = (text) => text && h("time", { datetime: text, title: text }, isNaN(new Date(text)) ? text : CLOCK.format(new Date(text)));

export const badge = (status) => status && h("span", { class: "badge", "data-status": status }, status);

export const runHref = (id, values = {}) => `#/${runPath(id)}${query(values)}`;

export const runLink = (id) => id && h("a", { href: runHref(id) }, h("code", {}, id));

export const counted = ({ completed, failed, total }) => `${number(completed)}/${number(total)}${failed ? `, ${number(failed)} failed` : ""}`;

export function progress(counts) {
  const part = (status) => h("span", { "data-status": status, style: { width: `${(100 * counts[status]) / (counts.total || 1)}%` } });
  return h("span", { class: "progress" }, h("span", { class: "meter" }, part("completed"), part("failed")), counted(counts));
}

export const runProgress = ({ progress: { completed, failed, not_run, remaining } }) =>
  progress({ completed, failed, total: completed + failed + not_run + remaining });

const LONGEST_SHOWN = 50_000;

/** Text as it is, and else JSON. A long one is cut, and can be saved whole. */
export function shown(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const block = h("pre", { tabindex: 0 }, text.slice(0, LONGEST_SHOWN));
  if (text.length <= LONGEST_SHOWN) return block;
  function onclick() {
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    h("a", { href, download: "value.txt" }).click();
    URL.revokeObjectURL(href);
  }
  return [block, h("p", { class: "row quiet" }, `The first ${number(LONGEST_SHOWN)} of ${number(text.length)} characters.`, h("button", { type: "button", onclick }, "Save all"))];
}

export const section = (title, ...children) => [h("h3", {}, title), children];

export function logText({ lines, total }, own) {
  const text = lines.map(({ task, text }) => (task === own ? text : `${task} | ${text}`)).join("\n");
  // Colours for a terminal.
  return (total > lines.length ? `(the last ${number(lines.length)} of ${number(total)} lines)\n` : "") + text.replace(/\x1b\[[0-9;]*m/g, "");
}
