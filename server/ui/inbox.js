// What runs ask of people: approvals, answers, choices and files.

import { get, onNews, post, refresher, runPath, session } from "./api.js";
import { field, form, h, heading, sync } from "./dom.js";
import { runLink, shown, time } from "./format.js";

const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve({ name: file.name, data: reader.result.split(",").pop() }),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });

// Each gives its controls, and how to read the answer from them.
const KINDS = {
  user_approval() {
    const comment = h("textarea", { rows: 1 });
    return [field("Comment", comment, "optional"), (button) => ({ approve: button === "approve", comment: comment.value || null })];
  },
  user_prompt({ multiline, placeholder, is_sensitive }) {
    const input = multiline
      ? h("textarea", { rows: 4, placeholder, class: is_sensitive ? "concealed" : "", spellcheck: String(!is_sensitive) })
      : h("input", { placeholder, type: is_sensitive ? "password" : "text", autocomplete: "off" });
    return [field("Answer", input), () => ({ value: input.value })];
  },
  user_choice({ choices, multi_select }) {
    const inputs = choices.map((choice) => h("input", { type: multi_select ? "checkbox" : "radio", name: "choice", checked: choice.default }));
    const labels = choices.map(({ label, value, description }, index) =>
      h("label", { class: "choice" }, inputs[index], " ", String(label ?? value), description && h("span", { class: "quiet" }, " ", description)));
    return [labels, () => ({ value: choices.filter((_, index) => inputs[index].checked).map(({ value }) => value) })];
  },
  user_file({ accept, multiple }) {
    const input = h("input", { type: "file", accept: [accept ?? []].flat().join(), multiple });
    return [field("File", input), async () => ({ files: await Promise.all([...input.files].map(encoded)) })];
  },
};

/** `question` has the `run_id`. */
export function questionForm(question, answered) {
  const [controls, read] = KINDS[question.type](question);
  const name = h("input", { value: localStorage.getItem("name"), placeholder: "Your name", "aria-label": "Your name", required: Boolean(question.approvers) });
  const buttons = question.type === "user_approval"
    ? [h("button", { class: "primary", value: "approve" }, question.actions?.approve ?? "Approve"), h("button", { value: "reject" }, question.actions?.reject ?? "Reject")]
    : h("button", { class: "primary" }, "Send");
  // Enter in a field is not to approve anything.
  name.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());

  async function send(button) {
    localStorage.setItem("name", name.value);
    await post(`${runPath(question.run_id)}/answer`, { task: question.task, by: name.value || "web", ...(await read(button)) });
    answered();
  }
  return form({ class: "card asking narrow" }, send,
    h("h2", { class: "prose" }, question.message),
    h("p", { class: "quiet" }, h("code", {}, question.task), question.workflow && [" of ", question.workflow, ", run ", runLink(question.run_id)],
      " · asked ", time(question.asked_at), question.deadline && [" · expires ", time(question.deadline)],
      question.approvers && ` · for ${[question.approvers].flat().join(", ")}`),
    question.context != null && shown(question.context),
    !session.server.is_read_only && [controls, h("div", { class: "row" }, buttons, name)]);
}

export function inbox(_, signal) {
  const [list, empty] = [h("div"), h("p", { class: "card quiet" }, "Loading…")];
  const refresh = refresher(signal, async () => {
    const questions = await get("questions");
    sync(list, questions, (question) => questionForm(question, refresh));
    [empty.hidden, empty.textContent] = [questions.length > 0, "No run is waiting for a person."];
  });
  onNews(signal, refresh);
  return [heading("Inbox"), list, empty];
}
