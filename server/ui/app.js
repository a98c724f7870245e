// Logging in, and which page an address means.

import { followNews, get, onNews, refresher, session } from "./api.js";
import { field, form, h, notify, put } from "./dom.js";
import { inbox } from "./inbox.js";
import { queue, sessions, statistics, triggers, workers } from "./overviews.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { start } from "./start.js";

// A page is given its address's query and a signal for its end. It returns its elements.
const PAGES = {
  runs: ["Runs", runs],
  start: ["Start a run", start],
  inbox: ["Inbox", inbox],
  triggers: ["Triggers", triggers],
  workers: ["Workers", workers],
  queue: ["Merge queue", queue],
  sessions: ["Sessions", sessions],
  statistics: ["Statistics", statistics],
};

const [main, top, waiting] = [document.querySelector("main"), document.querySelector("#top"), h("span", { class: "count" })];
let [leaving, shownRun] = [new AbortController(), null];

function route() {
  const [path, search] = location.hash.slice(2).split("?");
  const [[first, id], values] = [path.split("/"), Object.fromEntries(new URLSearchParams(search))];
  const name = Object.hasOwn(PAGES, first) ? first : "runs";
  if (id && shownRun?.id === id) return shownRun.choose(values);
  leaving.abort();
  leaving = new AbortController();
  notify("");
  shownRun = id && name === "runs" ? { id, ...run(decodeURIComponent(id), leaving.signal) } : null;
  put(main, shownRun?.elements ?? PAGES[name][1](values, leaving.signal));
  shownRun?.choose(values);
  document.title = `${shownRun ? decodeURIComponent(id) : PAGES[name][0]} · wf`;
  top.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.hash === `#/${name}` ? "page" : null));
  main.focus({ preventScroll: true });
}

function logIn(token) {
  localStorage.setItem("token", token.trim());
  location.reload();
}

function askForToken() {
  if (main.querySelector("[type=password]")) return;
  const wasRefused = Boolean(session.token);
  [session.server, shownRun] = [null, null];
  leaving.abort();
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  put(top, h("strong", {}, "wf"));
  put(main, form({ class: "card narrow" }, async () => logIn(input.value),
    h("h1", {}, "Log in"),
    wasRefused && h("p", { class: "problem" }, "The server does not take that token. Without WF_TOKEN, it makes a new one at each start."),
    field("Token", input, "WF_TOKEN, or what the server printed when it started"),
    h("button", { class: "primary" }, "Log in")));
  input.focus();
}

/** A login link's token is taken out of the address at once. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token || !location.hash.startsWith("#token=")) return false;
  history.replaceState(null, "", "#/runs");
  localStorage.setItem("token", (session.token = token));
  return true;
}

async function begin() {
  session.server = await get("server");
  const links = Object.entries(PAGES).filter(([name]) => name !== "start" || !session.server.is_read_only);
  put(top, h("strong", {}, "wf"),
    h("nav", { "aria-label": "Pages" }, links.map(([name, [title]]) => h("a", { href: `#/${name}` }, title, name === "inbox" && [" ", waiting]))),
    h("span", { class: "quiet" }, session.server.mode, session.server.is_read_only && ", read only"),
    h("a", { href: "#/runs", onclick: () => logIn("") }, "Log out"));
  route();
  const always = new AbortController().signal;
  onNews(always, refresher(always, async () => {
    const { length } = await get("questions");
    waiting.textContent = length < 100 ? length || "" : "99+";
  }));
  followNews();
}

addEventListener("unauthorized", askForToken);
addEventListener("hashchange", () => (takeToken() ? location.reload() : session.server && route()));
takeToken();
if (session.token) begin().catch((error) => error.status === 401 || notify(error.message));
else askForToken();
