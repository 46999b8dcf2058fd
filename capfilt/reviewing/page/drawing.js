// A sample as a card of the grid, and the parts of its full view.

import { element } from "./common.js";
import { showPicture } from "./pictures.js";

const LABELS = { itm: "match", web: "web text", synthetic: "caption", human: "trusted text", edited: "your text" };

export const labelOf = (name) => (Object.hasOwn(LABELS, name) ? LABELS[name] : name);
export const isKept = (sample) => sample.texts.some((row) => row.kept);

// A kept text if there is one, and among those the one that the filters have found.
export function mainText({ texts }) {
  const kept = texts.filter((row) => row.kept);
  const shown = kept.length ? kept : texts;
  const tests = [(row) => row.found, (row) => row.source === "edited", (row) => !row.folded];
  return tests.map((test) => shown.find(test)).find(Boolean) ?? shown[0];
}

export function picture(of) {
  const frame = element("div", { className: "picture" });
  showPicture(frame, of, "small");
  return frame;
}

// Each piece is some words, and whether they are to stand in `tag`.
export const marked = (pieces, tag) =>
  pieces.flatMap(([words, isMarked], n) => [n ? " " : "", isMarked ? element(tag, {}, words) : words]);

const rounded = (value) => (Number.isInteger(value) || typeof value !== "number" ? value : Number(value.toPrecision(3)));
const shownValue = (name, value) => (name === "itm" ? value.toFixed(2) : rounded(value));

// With `sortedBy`, the card shows that score.
export function fillCard(card, sample, sortedBy) {
  const row = mainText(sample);
  const found = sample.texts.find((one) => one.found) ?? row;
  const written = sample.written.find((text) => text.includes(row.text)) ?? sample.written[0];
  const score = [...found.details, ...sample.details, ["width", sample.width], ["height", sample.height]]
    .find(([name, value]) => name === sortedBy && value !== null);
  card.className = isKept(sample) ? "kept" : "dropped";
  card.replaceChildren(
    card.firstChild ?? picture(sample),
    element("div", { className: "badges" },
      !isKept(sample) && element("b", { className: "bad" }, "dropped"),
      sample.corrected && element("b", {}, "by hand"),
      score && element("b", { className: "score" }, `${shownValue(...score)}`),
    ),
    element("input", { type: "checkbox", className: "tick", ariaLabel: `Select ${sample.key}`, disabled: !sample.usable }),
    element("figcaption", { dir: "auto" }, written ?? row.text ?? row.reason),
  );
  if (found !== row) card.append(element("p", { className: "found", dir: "auto" }, `Rejected: ${found.text}`));
  return card;
}

const details = (named) =>
  named.map(([name, value, title]) =>
    element("span", { title, className: name === "itm" ? "" : "further" },
      `${labelOf(name)} `, element("bdi", {}, `${shownValue(name, value)}`)));

const verdict = (isGood, words) => element("b", { className: isGood ? "good" : "bad" }, words);

export function about(sample) {
  return [
    sample.matched && picture(sample.matched),
    element("div", { className: "facts" },
      element("b", { className: "key" }, element("bdi", {}, sample.key)),
      verdict(isKept(sample), isKept(sample) ? "kept" : "dropped"),
      sample.corrected && element("b", {}, "corrected by hand"),
      element("bdi", {}, sample.shard_name),
      sample.width && element("span", {}, `${sample.width} × ${sample.height}`),
      ...details(sample.details),
    ),
  ].filter(Boolean);
}

// Only where it differs from the kept texts, as with a trigger or a template.
export function written({ written, texts }) {
  const kept = texts.filter((row) => row.kept).map((row) => row.text);
  if (JSON.stringify(written.toSorted()) === JSON.stringify(kept.toSorted())) return [];
  const lines = written.map((text) => element("p", { className: "text", dir: "auto" }, text));
  return [element("h2", {}, written.length ? "Written as" : "Nothing is written"), ...lines];
}

export function legend(sample) {
  const all = [...sample.texts.flatMap((row) => row.details), ...sample.details];
  const meanings = new Map(all.filter(([, , meaning]) => meaning).map(([name, , meaning]) => [name, meaning]));
  return [...meanings].flatMap(([name, meaning]) => [
    element("dt", {}, labelOf(name) === name ? name : `${labelOf(name)} (${name})`),
    element("dd", {}, meaning),
  ]);
}

export function textItem(row, number) {
  const button = (className, label, title) => element("button", { className, title, disabled: !row.text }, label);
  const hasLost = row.pieces.some(([, isRemoved]) => isRemoved);
  const removed = row.source === "synthetic" ? "struck through: not sure enough to be true" : "struck through: cleaned away";
  return element("li", { className: row.kept ? "kept" : "dropped" },
    button("choose", `${number}`, "Choose this text, in place of the others of its kind"),
    element("div", {},
      element("p", { className: "text", dir: "auto" }, ...marked(row.pieces, "del")),
      element("div", { className: "facts" },
        verdict(row.kept, row.kept ? "kept" : row.reason),
        row.right !== null && verdict(row.right, row.right ? "marked right" : "marked wrong"),
        row.source && element("span", {}, labelOf(row.source)),
        ...details(row.details),
        hasLost && element("span", {}, removed),
        row.why && element("span", { className: "why" }, row.why),
      ),
    ),
    button("toggle", row.kept ? "Drop" : "Keep", "This text alone"),
  );
}
