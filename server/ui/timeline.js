// When each task ran, and the chain of tasks that the run's end has waited for.

import { h, put, sync } from "./dom.js";
import { duration, number, took } from "./format.js";

const MOST_LANES = 3000;

export function timeline({ href }) {
  const [lanes, axis, note] = [h("div", { class: "lanes" }), h("span", { class: "track quiet" }), h("span", { class: "quiet grow" })];
  const onlyCritical = h("input", { type: "checkbox", onchange: () => show(last) });
  let last;

  function show(outline) {
    last = outline;
    const [start, critical] = [new Date(outline.started_at), new Set(outline.critical_path)];
    const span = Math.max(1, new Date(outline.ended_at ?? Date.now()) - start);
    const begun = outline.tasks
      .filter((task) => task.started_at && (!onlyCritical.checked || critical.has(task.path)))
      .map(({ path, status, started_at, ended_at }) => ({ path, status, started_at, ended_at, isCritical: critical.has(path) }))
      .sort((a, b) => new Date(a.started_at) - new Date(b.started_at));
    lanes.style.setProperty("--span", span);
    sync(lanes, begun.slice(0, MOST_LANES), (task) => {
      const style = { "--from": new Date(task.started_at) - start, "--to": task.ended_at ? new Date(task.ended_at) - start : "" };
      return h("a", { class: task.isCritical ? "lane critical" : "lane", href: href(task.path), "data-status": task.status, title: `${task.path}: ${task.status}${task.isCritical ? ", on the critical path" : ""}` },
        h("code", {}, task.path), h("span", { class: "track" }, h("span", { class: "bar", style })), h("span", { class: "number quiet" }, took(task) ?? task.status));
    });
    put(axis, [0, 0.5, 1].map((share) => h("span", {}, duration(span * share))));
    note.textContent = begun.length > MOST_LANES ? `The first ${number(MOST_LANES)} of ${number(begun.length)} tasks.`
      : begun.length ? "Bold tasks are the critical path." : "No task has begun.";
  }
  const tools = h("div", { class: "row" }, note, h("label", {}, onlyCritical, " Only the critical path"));
  return { element: h("div", { class: "card flush" }, tools, h("div", { class: "lane" }, h("span"), axis), lanes), show };
}
