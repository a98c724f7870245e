// The pages that are one table.

import { every, get, onNews, query, refresher, session } from "./api.js";
import { h, heading, put, select, sync, table } from "./dom.js";
import { badge, cost, duration, number, runLink, time, tokens } from "./format.js";

const pairs = (slots) => Object.entries(slots ?? {}).map(([kind, count]) => `${count} ${kind}`).join(", ");

export function workers(_, signal) {
  const list = table([
    ["Id", (member) => h("code", {}, member.id)],
    ["Role", (member) => [member.role, member.draining && ", draining"]],
    ["Process", (member) => `${member.host}:${member.pid}`],
    ["Version", (member) => member.version],
    ["Started", (member) => time(member.started_at)],
    ["Pools", (member) => member.pools?.join(", ")],
    ["Slots", (member) => pairs(member.slots)],
    ["Holds", (member) => (member.role === "worker" ? `${member.running} tasks` : `${member.partitions} partitions`)],
  ], session.server.mode === "embedded"
    ? `This server runs its tasks itself, with these slots: ${pairs(session.server.slots)}.`
    : "The cluster has no scheduler and no worker. Start wf scheduler and wf worker.");
  every(2000, signal, async () => list.show(await get("workers")));
  return [heading("Workers"), list];
}

export const CHANGESET_COLUMNS = [
  ["Task", (change) => h("code", {}, change.task)],
  ["Status", (change) => [badge(change.status), change.reason && h("p", { class: "problem" }, change.reason)]],
  ["Into", (change) => change.into],
  ["Branch or commit", (change) => h("code", {}, change.branch ?? change.commit.slice(0, 12))],
  ["Queued", (change) => time(change.queued_at)],
  ["Checks", (change) => change.checks, "number"],
  ["Files", (change) => change.files.slice(0, 10).join(", ") + (change.files.length > 10 ? ", …" : "")],
];

export function queue(_, signal) {
  const place = [["#", (change) => change.position, "number"], ["Repository", (change) => change.repository], ["Run", (change) => runLink(change.run_id)]];
  const list = table([...place, ...CHANGESET_COLUMNS], "No changeset is waiting to land. A run's page lists its own.");
  every(1000, signal, async () => list.show(await get("queue")));
  return [heading("Merge queue"), list];
}

export function triggers(_, signal) {
  const list = h("div");
  const firings = () => table([
    ["When", (firing) => time(firing.at)],
    ["Outcome", (firing) => badge(firing.outcome)],
    ["Run", (firing) => runLink(firing.run_id)],
    ["Note", (firing) => firing.note],
  ], "It has not fired yet.");
  function draw(trigger) {
    if (!trigger) return h("p", { class: "card quiet" }, "None of this server's workflows has triggers.");
    const on = trigger.kind === "webhook" ? `POST /api/webhooks/${encodeURIComponent(trigger.workflow)}/${trigger.on}` : trigger.on;
    return h("section", {},
      h("div", { class: "row head" }, h("h2", {}, trigger.workflow), badge(trigger.kind), h("code", { class: "grow" }, on),
        trigger.next_at && h("span", { class: "quiet" }, "Next: ", time(trigger.next_at))),
      firings().show(trigger.firings.slice(0, 10)));
  }
  every(2000, signal, async () => {
    const all = await get("triggers");
    sync(list, all.length ? all : [null], draw);
  });
  return [heading("Triggers"), list];
}

export function sessions({ from = 0, ...filter }, signal) {
  const [limit, paging] = [50, h("div", { class: "row" })];
  const list = table([
    ["Time", (record) => time(record.timestamp)],
    ["Workflow", (record) => record.workflow],
    ["Run", (record) => runLink(record.run_id)],
    ["Phase", (record) => record.phase],
    ["Agent", (record) => record.agent],
    ["Status", (record) => badge(record.status)],
    ["Took", (record) => duration(record.duration_ms), "number"],
    ["Tokens", (record) => number(record.tokens_used), "number"],
  ], "There are no such sessions.");
  refresher(signal, async () => {
    const records = await get("sessions", { ...filter, from, limit: limit + 1 });
    list.show(records.slice(0, limit));
    put(paging, from > 0 && h("a", { href: `#/sessions${query(filter)}` }, "← Newest"),
      records.length > limit && h("a", { href: `#/sessions${query({ ...filter, from: Number(from) + limit })}` }, "Older →"));
  });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = `#/sessions${query(Object.fromEntries(new FormData(event.target)))}`;
  }
  const inputs = ["Workflow", "Phase", "Agent", "Status"].map((title) =>
    h("input", { name: title.toLowerCase(), value: filter[title.toLowerCase()], size: 12, placeholder: title, "aria-label": title }));
  return [heading("Sessions", h("form", { class: "row", onsubmit }, inputs, h("button", {}, "Filter"))), list, paging];
}

export function statistics(_, signal) {
  const list = table([
    ["Workflow", (sums) => h("a", { href: `#/runs${query({ workflow: sums.workflow })}` }, sums.workflow)],
    ["Runs", (sums) => number(sums.runs), "number"],
    ["Completed", (sums) => number(sums.completed), "number"],
    ["Failed", (sums) => number(sums.failed), "number"],
    ["Failure rate", (sums) => sums.failure_rate != null && `${(100 * sums.failure_rate).toFixed(1)}%`, "number"],
    ["Median", (sums) => duration(sums.median_ms), "number"],
    ["95th percentile", (sums) => duration(sums.p95_ms), "number"],
    ["Tokens", (sums) => tokens(sums.usage), "number"],
    ["Cost", (sums) => cost(sums.usage), "number"],
  ], "There are no runs in this time.");
  const days = select({ "aria-label": "Period" }, [["", "All runs"], ["1", "Last 24 hours"], ["7", "Last 7 days"], ["30", "Last 30 days"]]);
  const since = () => days.value && new Date(Date.now() - days.value * 86_400_000).toISOString();
  const refresh = refresher(signal, async () => list.show(await get("statistics", { since: since() })));
  days.addEventListener("change", refresh);
  onNews(signal, refresh);
  return [heading("Statistics", days), list, h("p", { class: "quiet" }, "Durations are those of completed runs, from the submit to the end.")];
}
