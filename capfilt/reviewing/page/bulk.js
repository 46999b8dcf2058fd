// One change of all selected samples. It can be applied only as it was previewed.

import { byId, counted, element, inTurn, post, save } from "./common.js";
import { labelOf, marked, picture } from "./drawing.js";
import { refresh } from "./paging.js";
import * as ticking from "./ticking.js";
import { done } from "./undoing.js";

// The changes that take a text, and what its field says.
const PROMPTS = {
  find: "Find", add: "Word", remove: "Word", add_tag: "Tag", remove_tag: "Tag", write: "Text",
};
const [dialog, form] = [byId("bulk"), byId("change")];
const { action, text, replace, front } = form.elements;
let previewed = null;

function asked() {
  const change = { [action.value]: text.hidden || text.value };
  if (!replace.hidden) change.replace = replace.value;
  if (!front.parentNode.hidden) change.front = front.checked;
  return { ...ticking.selection(), change };
}

function show(message, examples = [], kind = "") {
  Object.assign(byId("outcome"), { textContent: message, className: kind });
  byId("examples").replaceChildren(...examples.map(example));
  byId("apply").disabled = !previewed;
}

function example(of) {
  const line = (className, ...content) => element("p", { className, dir: "auto" }, ...content);
  return element("li", {}, picture(of),
    element("div", {},
      element("bdi", { className: "faint" }, of.key),
      ...of.gone.map((pieces) => line("gone", ...marked(pieces, "del"))),
      ...of.new.map((pieces) => line("new", ...marked(pieces, "ins"))),
      ...of.same.map((words) => line("faint", words)),
      !of.new.length && !of.same.length && line("faint", "No text is kept, so the picture is dropped."),
    ),
  );
}

function forgetPreview() {
  previewed = null;
  text.disabled = text.hidden = !(action.value in PROMPTS);
  text.placeholder = PROMPTS[action.value] ?? "";
  replace.hidden = action.value !== "find";
  front.parentNode.hidden = !action.value.startsWith("add");
  const { source, within_words } = ticking.selection().query;
  show(text.hidden || action.value === "write" ? "" : [
    source ? `It changes each kept ${labelOf(source)}.` : "It changes the kept texts.",
    action.value === "find" && `Like the search, it finds ${within_words ? "parts of words too" : "whole words"}.`,
    action.value.endsWith("tag") && "Tags are what commas separate.",
  ].filter(Boolean).join(" "), [], "faint");
}

async function preview() {
  const request = asked();
  previewed = null;
  show("Working it out…", [], "faint");
  const { selected, pictures, examples, version } = await post("preview", request);
  if (JSON.stringify(request) !== JSON.stringify(asked())) return;
  previewed = pictures ? { request: { ...request, version }, pictures } : null;
  const first = pictures > examples.length ? ` These are the first ${examples.length}.` : "";
  show(`This corrects ${pictures.toLocaleString("en")} of ${counted(selected, "picture")}.${first}`, examples);
  byId("apply").focus();
}

async function apply() {
  if (!previewed) return;
  const { request, pictures } = previewed;
  const message = `${action.selectedOptions[0].text.toLowerCase()}, ${counted(pictures, "picture")}`;
  previewed = null;
  show("Saving…", [], "faint");
  const { change } = await save("change", request, `${message}. U undoes it.`).catch(async (error) => {
    if (error.isOutdated) await preview();
    throw error;
  });
  done({ change, message });
  dialog.close();
  ticking.none();
  await refresh();
}

// The dialog covers the page's own messages.
const inDialog = (step) => inTurn(() => step().catch((error) => {
  Object.assign(byId("outcome"), { textContent: error.message, className: "failed" });
  throw error;
}));

export function open(wanted) {
  if (!ticking.count()) throw new Error("Select some pictures first: X ticks this one, and A all that are found.");
  action.value = wanted ?? "find";
  byId("bulk-title").textContent = `Change ${counted(ticking.count(), "picture")}`;
  forgetPreview();
  dialog.showModal();
  begin();
}

const begin = () => (text.hidden ? inDialog(preview) : text.focus());

form.oninput = forgetPreview;
action.onchange = () => {
  forgetPreview();
  begin();
};
form.onsubmit = (event) => {
  event.preventDefault();
  inDialog(preview);
};
byId("apply").onclick = () => inDialog(apply);
byId("cancel").onclick = () => dialog.close();
// An Enter that is held down must not apply what no one has seen.
dialog.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
