// One run: how it stands, what it asks, one of several views of it, and a task beside that.

import { get, onNews, post, refresher, runPath, session } from "./api.js";
import { facts, h, notify, put, sync, table } from "./dom.js";
import { badge, cost, duration, logText, runHref, runProgress, section, shown, time, tokens, took } from "./format.js";
import { graph } from "./graph.js";
import { questionForm } from "./inbox.js";
import { CHANGESET_COLUMNS } from "./overviews.js";
import { taskPanel } from "./task.js";
import { tasks } from "./tasks.js";
import { timeline } from "./timeline.js";

const MOST_QUESTIONS = 3;

function logs({ path }) {
  const block = h("pre", { class: "tall", tabindex: 0 });
  async function show() {
    const text = logText(await get(`${path}/logs`)) || "Nothing has been printed.";
    const isAtEnd = block.scrollHeight - block.scrollTop - block.clientHeight < 30;
    if (text !== block.textContent) block.textContent = text;
    if (isAtEnd) block.scrollTop = block.scrollHeight;
  }
  return { element: h("div", { class: "card" }, block), show };
}

function values({ path }) {
  const element = h("div", { class: "card" });
  let version;
  async function show({ ended_at }) {
    if (version === ended_at) return;
    const { params, outputs } = await get(`${path}/values`);
    version = ended_at;
    put(element, section("Parameters", shown(params)), section("Outputs", shown(outputs ?? "A run has outputs once it has completed.")));
  }
  return { element, show };
}

function changesets({ path }) {
  const element = table(CHANGESET_COLUMNS, "No task has made a changeset yet.");
  return { element, show: async () => element.show(await get(`${path}/changesets`)) };
}

// A view has an element, and is shown each new outline of the run, with the path of the chosen task.
const VIEWS = {
  graph: ["Graph", graph],
  timeline: ["Timeline", timeline],
  tasks: ["Tasks", tasks],
  logs: ["Logs", logs],
  values: ["Parameters and outputs", values],
  changesets: ["Changesets", changesets],
};

function summary(outline, { button }) {
  const { status, workflow, run_id, usage, error } = outline;
  const isLive = status === "running" || status === "waiting";
  return [
    h("div", { class: "row" }, h("h1", {}, workflow), h("span", { role: "status" }, badge(status)), h("code", { class: "quiet grow" }, run_id),
      outline.is_traced && h("a", { href: session.server.trace_url + outline.trace_id, target: "_blank", rel: "noreferrer" }, "Trace"),
      !outline.ended_at && button("Cancel", "cancel", {}, "Stop this run? What has finished is kept, and it can be resumed."),
      !isLive && status !== "completed" && button("Resume", "resume", {})),
    facts([
      ["Tasks", runProgress(outline)],
      ["Started", time(outline.started_at)],
      isLive ? ["So far", duration(Date.now() - new Date(outline.started_at))] : ["Took", took(outline)],
      ["Trigger", outline.trigger],
      ["Model calls", usage.calls],
      ["Tokens", tokens(usage)],
      ["Cost", cost(usage)],
    ]),
    error && h("p", { class: "problem" }, error.message),
  ];
}

export function run(id, signal) {
  const [head, asked, tabs, body] = [h("div"), h("div"), h("nav", { "aria-label": "Views" }), h("div")];
  let [chosen, view, outline, timer] = [{}, null, null, null];
  const context = {
    path: runPath(id),
    href: (task) => runHref(id, { view: chosen.view, task }),
    /** One that steers the run. */
    button: (title, verb, request, question) => !session.server.is_read_only && h("button", {
      async onclick() {
        if (question && !confirm(question)) return;
        await post(`${context.path}/${verb}`, request).then(() => notify(""), (error) => notify(error.message));
        refresh();
      },
    }, title),
  };
  const panel = taskPanel(context);
  const views = h("div", {}, asked, tabs, h("div", { class: "split" }, body, panel.element));

  async function draw() {
    const offered = Object.entries(VIEWS).filter(([name]) => name !== "changesets" || outline.has_changesets);
    put(head, summary(outline, context));
    put(tabs, offered.map(([name, [title]]) => h("a", { href: runHref(id, { ...chosen, view: name }), "aria-current": name === chosen.view && "page" }, title)));
    const more = outline.questions.length > MOST_QUESTIONS ? [null] : [];
    sync(asked, [...outline.questions.slice(0, MOST_QUESTIONS), ...more], (question) =>
      question ? questionForm({ ...question, run_id: id }, refresh) : h("p", {}, h("a", { href: "#/inbox" }, "More questions are in the inbox")));
    await Promise.all([panel.show(chosen.task), view.show(outline, chosen.task)]);
  }
  const refresh = refresher(signal, async () => {
    try {
      outline = await get(`${context.path}/outline`);
    } catch (error) {
      if (error.status !== 404) throw error;
      views.hidden = true;
      return put(head, h("p", { class: "card quiet" }, error.message[0].toUpperCase() + error.message.slice(1)));
    }
    views.hidden = false;
    // Tasks start and print without any news of the run.
    clearTimeout(timer);
    if (!outline.ended_at) timer = setTimeout(() => document.hidden || refresh(), outline.status === "running" ? 400 : 2000);
    await draw();
  });
  onNews(signal, (other) => (other ?? id) === id && refresh());

  function choose({ view: wanted, task }) {
    const name = Object.hasOwn(VIEWS, wanted) ? wanted : "graph";
    if (name !== chosen.view) put(body, (view = VIEWS[name][1](context)).element);
    chosen = { view: name, task };
    if (outline) draw().catch((error) => notify(error.message));
  }
  return { elements: [head, views], choose };
}
