// The selected sample in full, with its kept texts first, and which of its texts is selected.

import { byId, counted } from "./common.js";
import { about, legend, mainText, textItem, written } from "./drawing.js";
import { isSame, selected, view } from "./paging.js";
import { showPicture } from "./pictures.js";

const fold = byId("fold");
let shown = null;
// A text's row by its item, in the order shown.
let rows = new Map();
let current = null;
let isUnfolded = false;

export const selectedText = () => current;
export const rowOf = (item) => rows.get(item);

function draw() {
  const [before, sample] = [shown, (shown = selected())];
  byId("sample").hidden = !sample;
  if (!sample) return;
  showPicture(byId("large"), sample, "large");
  byId("about").replaceChildren(...about(sample));
  byId("written").replaceChildren(...written(sample));
  drawTexts(sample);
  byId("legend").hidden = !legend(sample).length;
  byId("legend").lastChild.replaceChildren(...legend(sample));
  for (const id of ["keep", "drop", "edit", "write"]) byId(id).disabled = !sample.usable;
  byId("reset").disabled = !sample.corrected;
  // The same words stay selected, wherever a change has moved them.
  const isStill = before && isSame(before, sample);
  if (!isStill) {
    fold.open = isUnfolded;
    byId("sample").scrollTop = byId("others").scrollTop = 0;
  }
  const wasKept = current?.kept;
  selectText(isStill ? current : null);
  if (wasKept && current.reason === "replaced by hand") selectText(sample.texts.findLast((row) => row.kept));
}

// A text keeps its number when it moves to another list.
function drawTexts({ texts }) {
  const listOf = (row) => (row.kept ? "kept" : row.folded && !row.found ? "folded" : "rejected");
  rows = new Map();
  for (const list of ["kept", "rejected", "folded"]) {
    const items = texts.filter((row) => listOf(row) === list).map((row) => [textItem(row, texts.indexOf(row) + 1), row]);
    byId(list).replaceChildren(...items.map(([item]) => item));
    rows = new Map([...rows, ...items]);
  }
  const folded = byId("folded").children.length;
  fold.hidden = !folded;
  fold.firstChild.textContent = counted(folded, "other candidate");
}

// The row with that one's text, or else the sample's main one.
export function selectText(wanted) {
  const alike = [...rows.values()].filter((row) => row.text === wanted?.text);
  current = alike.find((row) => row.source === wanted.source) ?? alike[0] ?? mainText(shown);
  for (const [item, row] of rows) item.ariaSelected = row === current;
  const item = byId("sample").querySelector("[aria-selected=true]");
  fold.open ||= fold.contains(item);
  item.scrollIntoView({ block: "nearest" });
}

export function moveText(step) {
  const all = [...rows.values()];
  selectText(all[all.indexOf(current) + step] ?? current);
}

// It stays so for the next samples too.
export function toggleFold() {
  fold.open = isUnfolded = !fold.open;
  if (fold.open) fold.scrollIntoView({ block: "nearest" });
  if (!fold.open && fold.querySelector("[aria-selected=true]")) selectText(null);
}

fold.firstChild.onclick = (event) => {
  event.preventDefault();
  toggleFold();
};
view.addEventListener("sample", draw);
