// Requests, and live events. The token travels in a header and never in a cookie, so no other site can use it.

import { notify } from "./dom.js";

export const session = { token: localStorage.getItem("token"), server: null };

export function query(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== "")).toString();
  return text && `?${text}`;
}

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

/** An integer too large for a number keeps its digits. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value,
  );

async function request(path, options) {
  const response = await fetch(`api/${path}`, { ...options, headers: { authorization: `Bearer ${session.token}` } });
  if (response.ok) return response;
  const message = await response.json().then((body) => body.error.message, () => `The server answers ${response.status}.`);
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path, values = {}) => parse(await (await request(path + query(values))).text());

export const post = async (path, body = {}) =>
  parse(await (await request(path, { method: "POST", body: JSON.stringify(body) })).text());

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Calls `load` now and whenever the result is called, but one at a time, and less often if it is slow. */
export function refresher(signal, load) {
  let [isWanted, isBusy] = [false, false];
  async function refresh() {
    isWanted = true;
    if (isBusy) return;
    for (isBusy = true; isWanted && !signal.aborted; ) {
      const began = performance.now();
      isWanted = false;
      await load().catch((error) => signal.aborted || notify(error.message));
      await sleep(Math.min(3000, 100 + 3 * (performance.now() - began)));
    }
    isBusy = false;
  }
  refresh();
  return refresh;
}

/** For what has no events. */
export function every(milliseconds, signal, load) {
  const refresh = refresher(signal, load);
  const timer = setInterval(() => document.hidden || refresh(), milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/** Calls `changed` with the id of each run that changes, and with none after events may have been missed. */
export function onNews(signal, changed) {
  addEventListener("news", (event) => changed(event.detail), { signal });
}

async function readNews(signal) {
  const reader = (await request("events", { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const id = JSON.parse(line.slice(5)).run_id;
      if (!id) notify("");
      dispatchEvent(new CustomEvent("news", { detail: id }));
    }
  }
}

/** A browser has few connections to one server, so a tab that is hidden gives its own up. */
export async function followNews() {
  for (; session.server; await sleep(500)) {
    if (document.hidden) continue;
    const hiding = new AbortController();
    document.addEventListener("visibilitychange", () => hiding.abort(), { signal: hiding.signal });
    await readNews(hiding.signal).catch(() => hiding.signal.aborted || !session.server || notify("The server cannot be reached. Trying again…"));
    hiding.abort();
  }
}
