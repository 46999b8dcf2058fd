// This tab's changes, so that it takes back its own and no other's. They outlast a reload.

import { byId, save, store, stored } from "./common.js";
import { goTo, refresh } from "./paging.js";
import { selectText } from "./sample.js";

const MOST = 1000;
const steps = stored(sessionStorage, "changes") ?? [];

function keepSteps() {
  store(sessionStorage, "changes", steps.slice(-MOST));
  byId("undo").title = steps.length ? `Undo: ${steps.at(-1).message}` : "";
}

// A step has the `change` and its `message`. For one sample it has the `place` and the `row` too.
export function done(step) {
  steps.push(step);
  keepSteps();
}

export async function undo() {
  if (!steps.length) throw new Error("This tab has nothing to undo. R takes back a picture's corrections.");
  const { change, message, place, row } = steps.at(-1);
  await save("undo", { change }, `undone (${message})`);
  steps.pop();
  keepSteps();
  await refresh();
  if (!place) return;
  await goTo(place);
  selectText(row);
}

keepSteps();
