// The list of runs.

import { get, onNews, query, refresher } from "./api.js";
import { h, heading, put, select, table } from "./dom.js";
import { badge, cost, runLink, runProgress, time, took } from "./format.js";

const STATUSES = ["running", "waiting", "interrupted", "completed", "failed", "cancelled"];

export function runs({ status, workflow, cursor }, signal) {
  const list = table([
    ["Run", (run) => runLink(run.run_id)],
    ["Workflow", (run) => h("a", { href: `#/runs${query({ status, workflow: run.workflow })}` }, run.workflow)],
    ["Status", (run) => badge(run.status)],
    ["Tasks", runProgress],
    ["Trigger", (run) => run.trigger],
    ["Started", (run) => time(run.started_at)],
    ["Took", took, "number"],
    ["Cost", (run) => cost(run.usage), "number"],
  ], status || workflow ? "No run matches." : "There are no runs yet.");
  const paging = h("div", { class: "row" });
  onNews(signal, refresher(signal, async () => {
    const page = await get("runs", { status, workflow, cursor });
    list.show(page.runs);
    put(paging,
      cursor && h("a", { href: `#/runs${query({ status, workflow })}` }, "← Newest"),
      page.next && h("a", { href: `#/runs${query({ status, workflow, cursor: page.next })}` }, "Older →"));
  }));

  function onsubmit(event) {
    event.preventDefault();
    location.hash = `#/runs${query(Object.fromEntries(new FormData(event.target)))}`;
  }
  const filters = h("form", { class: "row", onsubmit },
    h("input", { name: "workflow", type: "search", value: workflow, placeholder: "Workflow", "aria-label": "Workflow" }),
    select({ name: "status", "aria-label": "Status" }, [["", "Any status"], ...STATUSES.map((name) => [name, name])], status),
    h("button", {}, "Filter"));
  return [heading("Runs", filters), list, paging];
}
