// A run's tasks as a table, with each map folded into one row.

import { h, table } from "./dom.js";
import { badge, dollars, number, progress, took } from "./format.js";

const PAGE = 200;

export const taskLink = (href, path) => h("a", { href: href(path) }, h("code", {}, path));

export function tasks({ href }) {
  const notes = ({ items, error, reason }) => [
    items && h("div", {}, progress(items), items.some_failed.map((path) => [" ", taskLink(href, path)])),
    error ? h("span", { class: "problem" }, error) : h("span", { class: "quiet" }, reason),
  ];
  const list = table([
    ["Task", (task) => [taskLink(href, task.path), task.name && h("div", { class: "quiet" }, task.name)]],
    ["Kind", (task) => task.kind],
    ["Status", (task) => badge(task.status)],
    ["Details", notes],
    ["Attempts", (task) => task.attempts || null, "number"],
    ["Took", took, "number"],
    ["Cost", (task) => dollars(task.cost_usd), "number"],
  ], "No task matches.");
  const search = h("input", { type: "search", placeholder: "Path or status", "aria-label": "Path or status", oninput: () => show(last) });
  const more = h("button", { hidden: true, onclick: () => ((limit += PAGE), show(last)) });
  let [last, limit] = [{ tasks: [] }, PAGE];

  function show(outline) {
    last = outline;
    const found = outline.tasks.filter(({ path, status }) => path.includes(search.value) || status === search.value);
    list.show(found.slice(0, limit));
    [more.hidden, more.textContent] = [found.length <= limit, `Show more of ${number(found.length)}`];
  }
  list.prepend(h("div", { class: "row" }, search));
  return { element: h("div", {}, list, more), show };
}
