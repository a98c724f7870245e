// A run as boxes and arrows. The server lays it out once, and each outline only colours it.

import { get } from "./api.js";
import { h, put, svg } from "./dom.js";
import { counted, took } from "./format.js";

const [LINE, SMALLEST_FIT] = [16, 0.7];

function drawBox({ lines, x, y, width, height, is_control }) {
  const kind = (index) => (index === 0 ? "title" : index === lines.length - 1 ? "state" : null);
  const texts = lines.map((line, index) => svg("text", { x: x + width / 2, y: y + (index + 1) * LINE + 1, class: kind(index) }, line));
  return svg("a", { "data-status": "" }, svg("rect", { x, y, width, height, rx: is_control ? 18 : 5 }), texts);
}

const drawArrow = ({ path, points_up, is_dashed }) =>
  svg("path", { d: path, class: is_dashed ? "arrow dashed" : "arrow", [points_up ? "marker-start" : "marker-end"]: "url(#tip)" });

export function graph({ path, href }) {
  const canvas = h("div", { class: "canvas", tabindex: 0, role: "region", "aria-label": "Graph" });
  let [plan, drawing, layout, picture, boxes, scale] = [null, null, null, null, [], 1];

  function zoom(to) {
    if (!picture) return;
    const middle = [(canvas.scrollLeft + canvas.clientWidth / 2) / scale, canvas.scrollTop / scale];
    scale = to;
    picture.setAttribute("width", layout.width * scale);
    picture.setAttribute("height", layout.height * scale);
    canvas.scrollTo(middle[0] * scale - canvas.clientWidth / 2, middle[1] * scale);
  }
  const fitting = () => Math.min(1, (canvas.clientWidth - 20) / layout?.width);

  async function draw() {
    layout = await get(`${path}/graph`);
    boxes = layout.boxes.map((box) => ({ node: box.node, element: drawBox(box) }));
    const tip = svg("marker", { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, orient: "auto-start-reverse" }, svg("path", { d: "M0 0L8 4L0 8z" }));
    const labels = layout.arrows.filter(({ label }) => label).map(({ label, x, y }) => svg("text", { x, y, class: "label" }, label));
    picture = svg("svg", { viewBox: `0 0 ${layout.width} ${layout.height}` }, tip, layout.arrows.map(drawArrow), boxes.map(({ element }) => element), labels);
    put(canvas, picture);
    zoom(Math.max(SMALLEST_FIT, fitting()));
    canvas.scrollLeft = layout.boxes[0].x * scale - canvas.clientWidth / 2;
  }

  async function show(outline, chosen) {
    if (plan !== outline.plan) [plan, drawing] = [outline.plan, draw().catch((error) => put(canvas, h("p", { class: "card quiet" }, error.message)))];
    await drawing;
    const [byNode, asking] = [new Map(outline.tasks.map((task) => [task.node, task])), new Set(outline.questions.map(({ task }) => task))];
    for (const box of boxes) {
      const task = byNode.get(box.node);
      if (!task) continue;
      const status = asking.has(task.path) ? "asking" : task.status;
      const words = task.items?.total ? counted(task.items) : [status, status === "completed" && took(task)].filter(Boolean).join(" ");
      const state = [status, words, task.path, task.path === chosen].join();
      if (box.state === state) continue;
      [box.state, box.element.dataset.status, box.element.lastChild.textContent] = [state, status, words];
      box.element.setAttribute("href", href(task.path));
      box.element.setAttribute("aria-label", `${task.path}: ${status}`);
      box.element.setAttribute("aria-current", task.path === chosen);
    }
  }
  const tools = h("div", { class: "row" },
    h("span", { class: "quiet grow" }, "Choose a task to see its inputs, outputs and logs."),
    h("button", { "aria-label": "Zoom out", onclick: () => zoom(scale / 1.4) }, "−"),
    h("button", { "aria-label": "Zoom in", onclick: () => zoom(scale * 1.4) }, "+"),
    h("button", { onclick: () => zoom(fitting()) }, "Fit"));
  return { element: h("div", { class: "card flush" }, tools, canvas), show };
}
