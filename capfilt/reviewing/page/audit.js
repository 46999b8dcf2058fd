// Audit mode: the pairs of a random sample, one at a time, to be marked right or wrong.

import { byId, counted, element, get, inTurn, remember, save } from "./common.js";
import { preload, showPicture } from "./pictures.js";

const MARKS = new Map([
  [true, { button: "right", sign: "✓", words: "marked right" }],
  [false, { button: "wrong", sign: "✗", words: "marked wrong" }],
  [null, { button: "skip", sign: "?", words: "skipped" }],
]);

let state = { pairs: [], turn: 0, size: 0, is_current: true };
// The pair on the screen. It is the one whose turn it is, unless the user has gone back.
let number = 0;

function show(latest, wanted = latest.turn) {
  state = latest;
  number = Math.max(0, Math.min(wanted, state.turn));
  showPair();
  showFigure();
  byId("marks").replaceChildren(...state.pairs.slice(0, state.turn).map(markButton));
}

function showPair() {
  const pair = state.pairs[number];
  const given = number < state.turn ? `, ${MARKS.get(pair.right).words}` : "";
  byId("progress").textContent = pair ? `Pair ${number + 1} of ${state.size}${given}` : "";
  byId("claim").textContent = pair?.text ?? (state.size ? "The whole sample is marked." : "No pair is kept.");
  byId("shown").hidden = !pair;
  if (pair) showPicture(byId("shown"), pair, "large", enableMarks);
  enableMarks();
  preload(state.pairs.slice(number + 1, number + 4), "large");
  byId("mark-back").disabled = number === 0;
  byId("mark-forward").disabled = number === state.turn;
}

// A pair whose picture is missing can only be skipped.
function enableMarks() {
  const pair = state.pairs[number];
  const picture = pair ? byId("shown").dataset.state : "loading";
  for (const [right, { button }] of MARKS) {
    byId(button).disabled = right === null ? picture === "loading" : picture !== "shown";
    byId(button).ariaPressed = number < state.turn && pair.right === right;
  }
}

function showFigure() {
  const { measured, is_current: isCurrent } = state;
  byId("measuring").textContent = `Wrong pairs in ${isCurrent ? "the output" : "an earlier version"}`;
  byId("rate").textContent = measured ? `${(100 * measured.rate).toFixed(1)}%` : "–";
  byId("basis").textContent = state.statement ?? "Mark some pairs to measure it.";
  byId("changed").hidden = isCurrent;
  byId("to-wrong").textContent = `Correct ${counted(measured?.sampled_wrong ?? 0, "wrong pair")}`;
  byId("to-wrong").parentNode.hidden = !measured?.sampled_wrong;
}

function markButton(pair, at) {
  const { button, sign, words } = MARKS.get(pair.right);
  const title = `Pair ${at + 1}, ${words}: ${pair.text}`;
  const onclick = () => inTurn(() => show(state, at));
  return element("button", { className: button, title, onclick, ariaPressed: at === number }, sign);
}

async function mark(right) {
  const { button, words } = MARKS.get(right);
  if (byId(button).disabled) return;
  const said = { sample: state.sample, number, right, was: state.pairs[number].right };
  try {
    show(await save("audit/mark", said, words));
  } catch (error) {
    await refresh().catch(() => {});
    throw error;
  }
}

// The pair on the screen stays there, unless it is of another sample.
export async function refresh() {
  const latest = await get("audit");
  show(latest, latest.sample === state.sample ? number : latest.turn);
}

export async function open() {
  remember({ mode: "audit" });
  show({ pairs: [], turn: 0, size: 0, is_current: true });
  byId("claim").textContent = "Drawing the sample…";
  await refresh();
}

export const version = () => state.version;
export const buttons = {
  right: () => mark(true),
  wrong: () => mark(false),
  skip: () => mark(null),
  "mark-back": () => show(state, number - 1),
  "mark-forward": () => show(state, number + 1),
  "draw-sample": async () => show(await save("audit/draw", {}, "a sample of the present version")),
};
export const keys = {
  y: buttons.right,
  n: buttons.wrong,
  s: buttons.skip,
  u: buttons["mark-back"],
  arrowleft: buttons["mark-back"],
  arrowright: buttons["mark-forward"],
};
