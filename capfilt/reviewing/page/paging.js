// The page of samples that the filters find, and which of them is shown in full.

import { byId, complain, element, get, inTurn, remember } from "./common.js";
import { fillCard } from "./drawing.js";
import * as filters from "./filters.js";
import { afterPictures, preload } from "./pictures.js";

// It sends "query" when the filters change, "cards" when cards are drawn, and "sample" when another
// sample is selected or the selected one has changed.
export const view = Object.assign(new EventTarget(), { samples: [], at: 0, query: {}, version: null });
const announce = (what) => view.dispatchEvent(new Event(what));
const sortedBy = () => view.query.order && view.query.score;
const passes = {};

export const selected = () => view.samples[view.at];
export const placeOf = ({ rank = 0, shard, position }) => ({ rank, shard, position });
export const isSame = (one, other) => one.shard == other.shard && one.position == other.position;
export const indexOf = (place) => view.samples.findIndex((sample) => isSame(sample, place));

// Whether there are samples at that place. If not, the page stays as it is.
async function load(place, select = () => 0) {
  byId("grid").ariaBusy = true;
  const found = await get("samples", { ...view.query, ...place }).finally(() => (byId("grid").ariaBusy = false));
  if (!found.samples.length && "shard" in place) return false;
  Object.assign(view, found);
  byId("grid").replaceChildren(...view.samples.map((sample) => fillCard(element("figure"), sample, sortedBy())));
  if (!view.samples.length) byId("grid").append(element("p", { className: "faint" }, "No sample matches."));
  announce("cards");
  selectSample(select());
  byId("count").textContent = "counting…";
  byId("previous").disabled = byId("next").disabled = false;
  inBackground("count", { ...view.query, ...(selected() && placeOf(view.samples[0])) }, showCount);
  return true;
}

// For what takes a pass over the run. The pictures go first, and a new request ends the last.
async function inBackground(path, asked, show) {
  passes[path]?.abort();
  const { signal } = (passes[path] = new AbortController());
  await afterPictures();
  await get(path, asked, signal).then(show, (error) => signal.aborted || complain(error));
}

function showCount({ total, before }) {
  const last = Math.min(total, before + view.samples.length);
  byId("number").value = Math.min(total, before + 1);
  byId("count").textContent = `to ${last.toLocaleString("en")} of ${total.toLocaleString("en")}`;
  byId("previous").disabled = !before;
  byId("next").disabled = last >= total;
  if (Object.keys(view.query).every((name) => name === "score")) filters.setRunSize(total);
}

export function selectSample(at) {
  view.at = Math.max(0, at);
  remember({ ...view.query, ...(selected() && { ...placeOf(view.samples[0]), at: view.at }) });
  [...byId("grid").children].forEach((card, n) => (card.ariaSelected = n === view.at && !!selected()));
  byId("grid").children[view.at].scrollIntoView({ block: "nearest" });
  announce("sample");
  preload([view.samples[view.at + 1]], "large");
}

// A changed sample keeps its place on the page, even if the filters would no longer put it there.
export function update(sample) {
  const at = indexOf(sample);
  if (at < 0) return;
  const latest = { ...sample, rank: view.samples[at].rank };
  if (JSON.stringify(latest) === JSON.stringify(view.samples[at])) return;
  fillCard(byId("grid").children[at], (view.samples[at] = latest), sortedBy());
  announce("cards");
  if (at === view.at) announce("sample");
}

// Brings the samples up to date where they are, so that no key acts on one that has just slid in.
export async function refresh() {
  const places = view.samples.flatMap(({ shard, position }) => [["shard", shard], ["position", position]]);
  const { samples, version } = await get("again", [...Object.entries(view.query), ...places]);
  const isWhole = samples.length && view.samples.every((one, n) => one.checksum === samples[n]?.checksum);
  view.version = version;
  if (isWhole) samples.forEach(update);
  else await load({});
  inBackground("choices", {}, filters.offer);
}

// Without the filters, if they don't find it.
export async function goTo(place) {
  if (indexOf(place) < 0) await load(placeOf(place));
  if (indexOf(place) < 0) await open({ ...placeOf(place), rank: 0 });
  selectSample(indexOf(place));
}

export async function turnPage(step, select) {
  const last = view.samples.at(-1);
  if (!last) return;
  const place = step > 0
    ? { ...placeOf(last), position: last.position + 1 }
    : { ...placeOf(view.samples[0]), backwards: "" };
  await load(place, select);
}

export async function move(step) {
  if (view.samples[view.at + step]) selectSample(view.at + step);
  else await turnPage(step, () => (step > 0 ? 0 : view.samples.length - 1));
}

// Whether they have changed.
function readFilters() {
  const query = filters.read();
  if (JSON.stringify(query) === JSON.stringify(view.query)) return false;
  view.query = query;
  announce("query");
  return true;
}

// `wanted` has filters and a place, as the address holds them.
export async function open(wanted) {
  filters.fill(wanted);
  readFilters();
  const select = () => Math.min(Number(wanted.at) || 0, view.samples.length - 1);
  if (!("shard" in wanted && (await load(placeOf(wanted), select)))) await load({});
  inBackground("choices", {}, filters.offer);
}

filters.onChange(async (isSubmitted) => (readFilters() || isSubmitted) && load({}));
byId("number").onchange = ({ target }) => {
  const number = target.value || 1;
  target.blur();
  inTurn(() => load({ number }));
};
