// One task in full.

import { get } from "./api.js";
import { facts, h, notify, put, sync } from "./dom.js";
import { badge, cost, logText, progress, section, shown, time, tokens, took } from "./format.js";
import { taskLink } from "./tasks.js";

const ROLES = { system: "System prompt", user: "Prompt", model: "Reply", tool: "Tool result" };
const MOST_INSIDE = 200;

const turn = ({ role, text, calls, is_error }) =>
  section(is_error ? "Tool error" : ROLES[role], (text || !calls) && shown(text), calls?.map(({ name, arguments: given }) => shown(`${name} ${given}`)));

function attempt({ isLast, ...kept }, isOnly) {
  const parts = [
    kept.is_withheld && h("p", { class: "quiet" }, "Its inputs and prompts are not kept, since it reads the environment, a secret, an artifact or personal data."),
    kept.inputs && section("Inputs", shown(kept.inputs)),
    kept.turns.map(turn),
  ];
  if (isOnly) return h("div", {}, parts);
  const title = h("summary", {}, `Attempt ${kept.attempt}, ${took(kept)}`, kept.error && h("span", { class: "problem" }, `: ${kept.error.split("\n")[0]}`));
  return h("details", { open: isLast }, title, parts);
}

const rows = (href, tasks) =>
  h("table", {}, tasks.map((task) =>
    h("tr", {}, h("td", {}, taskLink(href, task.path), task.error && h("div", { class: "problem" }, task.error)), h("td", {}, badge(task.status)), h("td", { class: "number" }, took(task)))));

/** A map's items, a page at a time. */
function itemPages({ path: run, href }, path, hasFailed) {
  const failed = h("input", { type: "checkbox", checked: hasFailed, onchange: () => turnTo(0) });
  const [list, turnTo] = [h("div"), (index) => ((from = index), load().catch((error) => notify(error.message)))];
  let from = 0;
  async function load() {
    const page = await get(`${run}/items`, { path, from, limit: 20, failed: failed.checked });
    sync(list, [page], ({ items, next }) => h("div", {}, rows(href, items), !items.length && h("p", { class: "quiet" }, "None here."),
      h("p", { class: "row" }, from > 0 && h("button", { onclick: () => turnTo(0) }, "First"), next != null && h("button", { onclick: () => turnTo(next) }, "Next"))));
  }
  return { element: h("div", {}, section("Items", h("label", {}, failed, " Only those that failed"), list)), load };
}

export function taskPanel(context) {
  const { path: run, href, button } = context;
  const element = h("aside", { class: "card", hidden: true, "aria-label": "Task", tabindex: -1 });
  element.addEventListener("keydown", (event) => event.key === "Escape" && (location.hash = href()));
  let [chosen, items, opener] = [undefined, null, null];

  // Each part is drawn anew only when what it shows has changed.
  const PARTS = {
    head: (task) => [
      h("div", { class: "row" }, h("h2", {}, task.path), badge(task.status), h("span", { class: "grow" }), h("a", { href: href() }, "Close")),
      h("p", { class: "quiet" }, task.does),
      facts([["Items", task.items && progress(task.items)], ["Started", time(task.started_at)], ["Took", took(task)], ["Attempts", task.attempts],
        ["Tokens", tokens(task.usage)], ["Cost", task.cached ? "from the cache" : cost(task.usage)]]),
      task.reason && h("p", {}, task.reason[0].toUpperCase() + task.reason.slice(1)),
      task.error && h("p", { class: "problem" }, task.error.message),
      task.ended_at && button("Resume from this task", "resume", { from_task: task.path }, `Run ${task.path} again, and all downstream of it? Their calls are paid for again.`),
    ],
    items: () => items.element,
    inside: (tasks) => section("Inside", rows(href, tasks)),
    only: (kept) => attempt(kept, true),
    attempts: () => h("h3", {}, "Attempts"),
    attempt: (kept) => attempt(kept, false),
    // A task that declares no outputs has its result's fields beside the result.
    outputs: ({ result = null, ...rest }) => section("Outputs", shown(["{}", JSON.stringify(result)].includes(JSON.stringify(rest)) ? result : { ...rest, result })),
    logs: (text) => section("Logs", shown(text)),
    problem: (message) => [h("p", { class: "problem" }, message), h("a", { href: href() }, "Close")],
  };

  async function partsOf(path) {
    const [{ history, inside, outputs, ...task }, log] = await Promise.all([get(`${run}/task`, { path }), get(`${run}/logs`, { task: path, limit: 200 }).catch(() => null)]);
    if (path !== chosen) return [];
    if (task.items?.total) await (items ??= itemPages(context, path, task.items.failed > 0)).load();
    const isOnly = history.length === 1 && history[0].attempt === 1;
    return [
      ["head", task],
      items && ["items", path],
      inside.length && ["inside", inside.slice(0, MOST_INSIDE)],
      history.length && !isOnly && ["attempts"],
      ...history.map((kept) => [isOnly ? "only" : "attempt", { ...kept, isLast: kept === history.at(-1) }]),
      outputs && ["outputs", outputs],
      log?.total && ["logs", logText(log, path)],
    ].filter(Boolean);
  }

  async function show(path) {
    const isNew = path !== chosen;
    if (isNew && !element.contains(document.activeElement)) opener = document.activeElement;
    if (isNew) [chosen, items] = [path, null];
    if (isNew && !path) opener?.focus();
    element.hidden = !path;
    const parts = path ? await partsOf(path).catch((error) => [["problem", error.message]]) : [];
    if (path !== chosen) return;
    sync(element, parts.map((part) => [...part, href()]), ([name, value]) => h("div", {}, PARTS[name](value)));
    if (isNew && path) {
      element.scrollTop = 0;
      // On a narrow screen it is below the view.
      element.focus({ preventScroll: element.getBoundingClientRect().top < innerHeight - 200 });
    }
  }
  return { element, show };
}
