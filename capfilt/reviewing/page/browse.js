// What keys, buttons and clicks do among the samples.

import * as bulk from "./bulk.js";
import { byId, inTurn } from "./common.js";
import { correct } from "./correcting.js";
import { isKept } from "./drawing.js";
import * as editor from "./editor.js";
import { focusSearch } from "./filters.js";
import * as paging from "./paging.js";
import { moveText, rowOf, selectedText, selectText, toggleFold } from "./sample.js";
import * as ticking from "./ticking.js";
import { undo } from "./undoing.js";

const { move, selected, turnPage, view } = paging;

// Both say whether the picture is now as it was meant to be.
async function keep() {
  if (!selected().texts.some((row) => row.text)) return write();
  return isKept(await correct(selected(), { action: "keep" }, "kept"));
}
const drop = () => correct(selected(), { action: "drop" }, "dropped");

// Only a key goes on to the next picture. A second click must find the same one under the pointer.
const andGoOn = (action) => async () => (await action()) && move(1);
const unlessTicked = (name, action) => () => (ticking.count() ? bulk.open(name) : action());

async function correctText(sample, row, action = row.kept ? "drop" : "keep") {
  if (!row?.text) return;
  const done = { choose: "chosen", drop: "dropped", keep: "kept" }[action];
  await correct(sample, { action, text: row.text }, `text ${sample.texts.indexOf(row) + 1} ${done}`);
  selectText(row);
}

const edit = () => editor.start(selectedText());
const write = () => editor.start(null);
const reset = () => selected().corrected && correct(selected(), { action: "undo" }, "as the rules have it");
const ofSample = (action) => () => selected() && action();

// A click is for the sample and the text that were under it, whatever is selected by its turn.
byId("sample").onclick = ({ target, detail }) => {
  const [sample, row] = [selected(), rowOf(target.closest("li"))];
  if (!row) return;
  if (target.matches(".choose")) inTurn(() => correctText(sample, row, "choose"));
  else if (target.matches(".toggle")) inTurn(() => correctText(sample, row));
  else if (detail > 1) editor.start(row);
  else selectText(row);
};

byId("grid").onclick = (event) => {
  const sample = view.samples[[...byId("grid").children].indexOf(event.target.closest("figure"))];
  if (!sample) return;
  const isTick = event.target.matches(".tick") || event.shiftKey || event.ctrlKey || event.metaKey;
  if (isTick) ticking.toggle(sample, event.shiftKey);
  else inTurn(() => paging.goTo(sample));
};

export const open = (wanted) => paging.open(wanted).then(editor.resume);
export const refresh = paging.refresh;
export const goToDraft = editor.goToDraft;
export const opensField = (key) => ["e", "w", "/", "m"].includes(key);
export const version = () => view.version;
export const buttons = {
  keep, drop, edit, write, reset, undo,
  previous: () => turnPage(-1),
  next: () => turnPage(1),
  "tick-page": ticking.page,
  "tick-all": ticking.all,
  "tick-none": ticking.none,
  many: () => bulk.open(),
};
export const keys = {
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  arrowup: ofSample(() => moveText(-1)),
  arrowdown: ofSample(() => moveText(1)),
  k: unlessTicked("keep", ofSample(andGoOn(keep))),
  d: unlessTicked("drop", ofSample(andGoOn(drop))),
  e: ofSample(edit),
  w: ofSample(write),
  r: unlessTicked("reset", ofSample(reset)),
  " ": ofSample(() => correctText(selected(), selectedText())),
  c: ofSample(toggleFold),
  u: undo,
  x: ofSample(() => ticking.toggle(selected())),
  a: ticking.all,
  escape: ticking.none,
  m: buttons.many,
  p: buttons.previous,
  n: buttons.next,
  pageup: buttons.previous,
  pagedown: buttons.next,
  "/": focusSearch,
};
for (let digit = 1; digit <= 9; digit++) {
  keys[digit] = ofSample(() => correctText(selected(), selected().texts[digit - 1], "choose"));
}
