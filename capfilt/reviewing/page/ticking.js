// Which samples are selected for one change: those ticked, or all that are found but those ticked off.

import { byId, get } from "./common.js";
import { view } from "./paging.js";

// How many the filters find, if all of them are selected.
let found = null;
const ticked = new Set();
let lastTicked = null;

const idOf = ({ shard, position, checksum }) => JSON.stringify([shard, position, checksum]);
const isAmongAll = (sample) => found !== null && sample.texts.some((row) => row.found);
const isTicked = (sample) => sample.usable && ticked.has(idOf(sample)) !== isAmongAll(sample);

export const count = () => (found === null ? ticked.size : found - ticked.size);
export const selection = () => ({ query: view.query, all: found !== null, ticked: [...ticked].map((id) => JSON.parse(id)) });

function draw() {
  byId("grid").querySelectorAll(".tick").forEach((box, n) => (box.checked = isTicked(view.samples[n])));
  byId("many").textContent = `Change ${count().toLocaleString("en")}…`;
  byId("many").hidden = byId("tick-none").hidden = !count();
}

function set(samples, isOn) {
  for (const sample of samples.filter((one) => one.usable && (found === null || isAmongAll(one)))) {
    ticked[isOn === (found === null) ? "add" : "delete"](idOf(sample));
  }
  draw();
}

// With `isRange`, all from the one that was ticked last.
export function toggle(sample, isRange) {
  const at = view.samples.indexOf(sample);
  const from = isRange ? view.samples.findIndex((one) => idOf(one) === lastTicked) : -1;
  const ends = [from < 0 ? (isRange ? view.at : at) : from, at];
  lastTicked = idOf(sample);
  set(view.samples.slice(Math.min(...ends), Math.max(...ends) + 1), !isTicked(sample));
}

export const page = () => set(view.samples, true);

export function none() {
  found = lastTicked = null;
  ticked.clear();
  draw();
}

export async function all() {
  none();
  found = (await get("count", view.query)).total;
  draw();
}

view.addEventListener("cards", draw);
view.addEventListener("query", none);
