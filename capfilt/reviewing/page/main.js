// Switches between the two modes, hands them the keys, and follows the run as it changes.

import * as audit from "./audit.js";
import * as browse from "./browse.js";
import { byId, counted, get, inTurn, remembered } from "./common.js";

const SECONDS_BETWEEN_LOOKS = 3;
const DOUBLE_CLICK_MILLISECONDS = 800;
const modes = { browse, audit };
let mode = browse;
let browsed = {};

function enter(name, view) {
  if (!byId("browse").hidden) browsed = remembered();
  mode = modes[name];
  for (const own of Object.keys(modes)) {
    byId(own).hidden = own !== name;
    byId(`to-${own}`).ariaCurrent = own === name;
  }
  return mode.open(view ?? browsed);
}

async function showState() {
  const state = await get("state");
  document.title = `capfilt review ${state.name}`;
  byId("name").textContent = state.name;
  byId("command").textContent = state.command;
  byId("totals").textContent =
    `${counted(state.corrected, "picture")} corrected, ${counted(state.marked, "pair")} marked.`;
  return state;
}

async function follow() {
  try {
    const { version } = await showState();
    byId("trouble").textContent = "";
    if (mode.version() && version !== mode.version()) inTurn(() => mode.refresh());
  } catch (error) {
    byId("trouble").textContent = error.message;
  }
}

const buttons = {
  ...browse.buttons,
  ...audit.buttons,
  "to-browse": () => enter("browse"),
  "to-audit": () => enter("audit"),
  "to-draft": () => enter("browse").then(browse.goToDraft),
  "to-wrong": () => enter("browse", { fate: "wrong" }),
};
for (const [id, action] of Object.entries(buttons)) byId(id).onclick = () => inTurn(action);

// A double click is one click, even a slow one: by then, something else may be under the pointer.
let lastClick = null;

function ignoreSecondClick(event) {
  const button = event.target.closest("button");
  const isSoon = lastClick && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MILLISECONDS;
  if (event.detail && isSoon && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < 8) {
    event.preventDefault();
    event.stopPropagation();
    button?.blur();
  } else {
    lastClick = event.detail && button && !("repeats" in button.dataset) ? event : null;
  }
}
document.addEventListener("click", ignoreSecondClick, { capture: true });

// After a click with the mouse, Space is for the sample again and not for that button.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, summary, .tick")?.blur());

// What is typed for a field that has yet to open must not be taken for commands.
let isFieldOpening = false;

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  lastClick = null;
  if (byId("bulk").open) return;
  if (event.target.matches("input:not([type=checkbox]), select, textarea")) return key === "escape" && event.target.blur();
  if (event.target.matches("button, input, summary") && key === " ") return;
  const isUndo = key === "z" && (event.ctrlKey || event.metaKey);
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  const action = isUndo ? mode.keys.u : isPlain && mode.keys[key];
  if (!action || isFieldOpening) return;
  event.preventDefault();
  // A key that is held down may move on, but must not decide for pictures that no one has seen.
  if (event.repeat && !(mode === browse && key.startsWith("arrow"))) return;
  const opensField = (isFieldOpening = mode === browse && browse.opensField(key));
  inTurn(action).then(() => opensField && (isFieldOpening = false));
});
document.addEventListener("saved", () => showState().catch(() => {}));

inTurn(() => enter(remembered().mode === "audit" ? "audit" : "browse", remembered()));
window.addEventListener("focus", follow);
for (;;) {
  await follow();
  await new Promise((done) => setTimeout(done, SECONDS_BETWEEN_LOOKS * 1000));
}
