// Elements are built from nodes and strings only, so no text ever becomes markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach(([key, part]) => element.style.setProperty(key, part));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Keeps the keyboard's place, if the same link or button is there afterwards. */
function keepingFocus(container, change) {
  const mark = (element) => element.getAttribute("href") ?? element.textContent;
  const focused = container.contains(document.activeElement) && document.activeElement;
  change();
  if (focused && focused !== document.activeElement) {
    const all = [...container.querySelectorAll("a, button, summary")];
    (focused.isConnected ? focused : all.find((other) => mark(other) === mark(focused)))?.focus({ preventScroll: true });
  }
}

export const put = (container, ...children) => keepingFocus(container, () => container.replaceChildren(...present(children)));

const drawn = new WeakMap();

/** One child for each item. That of an item which has not changed stays, with whatever was typed into it. */
export function sync(container, items, draw) {
  const [before, now] = [drawn.get(container) ?? new Map(), new Map()];
  for (const item of items) {
    let key = JSON.stringify(item);
    while (now.has(key)) key += "+";
    now.set(key, before.get(key) ?? draw(item));
  }
  keepingFocus(container, () => {
    before.forEach((child, key) => now.has(key) || child.remove());
    let next = container.firstChild;
    for (const child of now.values()) {
      if (child === next) next = next.nextSibling;
      else container.insertBefore(child, next);
    }
  });
  drawn.set(container, now);
}

/** Each column is [title, cell, class]. The table's `show` takes the rows. */
export function table(columns, whenEmpty) {
  const [body, note] = [h("tbody"), h("p", { class: "quiet" }, "Loading…")];
  const head = h("thead", {}, h("tr", {}, columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title))));
  const [whole, card] = [h("table", { hidden: true }, head, body), h("div", { class: "card flush" }, note)];
  card.prepend(whole);
  card.show = (rows) => {
    sync(body, rows, (row) => h("tr", {}, columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
    [whole.hidden, note.hidden, note.textContent] = [!rows.length, rows.length > 0, whenEmpty];
    return card;
  };
  return card;
}

export const heading = (title, ...more) => h("div", { class: "row head" }, h("h1", { class: "grow" }, title), more);

export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("strong", {}, label), hint && h("span", { class: "quiet" }, " ", hint), control);

export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)) || null));

/** `options` are [value, words]. */
export const select = (attributes, options, chosen) =>
  h("select", attributes, options.map(([value, words]) => h("option", { value, selected: value === chosen }, words)));

/** A form that cannot be sent twice at once, and that shows why `send` has failed. */
export function form(attributes, send, ...children) {
  const [fields, problem] = [h("fieldset", {}, children), h("p", { class: "problem", role: "alert" })];
  let isSending = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    [isSending, problem.textContent] = [true, ""];
    try {
      await send(event.submitter?.value);
    } catch (error) {
      problem.textContent = error.message;
    }
    isSending = false;
  }
  return h("form", { ...attributes, onsubmit }, fields, problem);
}

export const notify = (text) => (document.querySelector("#notice").textContent = text);
