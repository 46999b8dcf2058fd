// The field in which a text is written. What is typed is a draft of its sample, and stays through
// clicks, reloads and restarts until it is saved or discarded.

import { byId, counted, inTurn, store, stored } from "./common.js";
import { correct } from "./correcting.js";
import { goTo, placeOf, selected, view } from "./paging.js";
import { selectText } from "./sample.js";

const [form, field] = [byId("editor"), byId("wording")];
// A draft has its `text`, the text that it `replaces`, its sample's `place`, and what was `seen` of it.
const drafts = { ...stored(localStorage, "drafts"), ...stored(sessionStorage, "drafts") };
const idOf = (sample) => JSON.stringify([sample.shard_name, sample.key, sample.checksum]);
const isTyped = (draft) => draft.text !== (draft.replaces ?? "");
let edited = null;

function setDraft(sample, draft) {
  const id = idOf(sample);
  if (draft) drafts[id] = draft;
  else delete drafts[id];
  const typed = draft && isTyped(draft) ? draft : undefined;
  for (const storage of [sessionStorage, localStorage]) {
    store(storage, "drafts", { ...stored(storage, "drafts"), [id]: typed });
  }
}

const otherDrafts = () => Object.entries(drafts).filter(([id, one]) => isTyped(one) && id !== (edited && idOf(edited)));

function showDrafts() {
  const count = otherDrafts().length;
  Object.assign(byId("to-draft"), { hidden: !count, textContent: counted(count, "unsaved text") });
}

// The editor shows the selected sample's draft, if it has one.
function draw() {
  const sample = selected();
  const left = edited && (!sample || idOf(sample) !== idOf(edited)) && drafts[idOf(edited)];
  if (left && !isTyped(left)) delete drafts[idOf(edited)];
  const draft = sample && drafts[idOf(sample)];
  edited = draft ? sample : null;
  if (left || !draft) field.blur();
  form.hidden = !draft;
  showDrafts();
  if (!draft) return;
  byId("editing").textContent = draft.replaces ? `In place of “${draft.replaces}”` : "As the picture's only text";
  if (field.value !== draft.text) field.value = draft.text;
}

// With no row, the new text is to be the picture's only one. A draft that is under way goes first.
export function start(row) {
  const sample = selected();
  if (!sample.usable) return;
  const [draft, replaces] = [drafts[idOf(sample)], row?.text ?? null];
  if (!(draft && isTyped(draft))) {
    drafts[idOf(sample)] = { text: replaces ?? "", replaces, place: placeOf(sample), seen: sample.seen };
  }
  draw();
  field.focus();
}

export const resume = () => edited && field.focus();

export async function goToDraft() {
  const [id, draft] = otherDrafts()[0];
  await goTo(draft.place);
  if (edited && idOf(edited) === id) return resume();
  const [shard_name, key, checksum] = JSON.parse(id);
  discard({ shard_name, key, checksum });
  throw new Error(`${key} is no longer at its place in the run. You had typed: ${draft.text}`);
}

function discard(sample) {
  setDraft(sample, null);
  draw();
}

async function finish(sample) {
  const draft = drafts[idOf(sample)];
  if (!draft || !isTyped(draft)) return discard(sample);
  const { replaces, seen } = draft;
  const text = draft.text.trim();
  try {
    if (!text) throw new Error("A text can't be empty. Esc discards it, and Space drops a text.");
    await correct(sample, { action: replaces ? "edit" : "write", text, replaces }, "text written", seen);
  } catch (error) {
    if (error.isOutdated) {
      setDraft(sample, { ...draft, seen: selected().seen });
      error.message += ". Save again if yours is still wanted.";
    }
    resume();
    throw error;
  }
  discard(sample);
  selectText({ text, source: "edited" });
}

field.oninput = () => setDraft(edited, { ...drafts[idOf(edited)], text: field.value });
form.onsubmit = (event) => {
  event.preventDefault();
  const sample = edited;
  field.blur(); // The next keys are commands, and wait their turn.
  inTurn(() => finish(sample));
};
form.onreset = (event) => {
  event.preventDefault();
  discard(edited);
};
field.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") form.onreset(event);
  if (event.key === "Enter" && !event.shiftKey) form.onsubmit(event);
};
view.addEventListener("sample", draw);
