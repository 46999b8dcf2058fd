const MOST_SHOWN = 12;
const byId = (id) => document.getElementById(id);
const slider = byId("threshold");
const thresholds = JSON.parse(slider.dataset.thresholds);
const counts = JSON.parse(slider.dataset.counts);

// Each text of a card knows whether it is kept now, and at which steps it would be.
const cards = [...byId("changing").children].map((figure) => ({
  figure,
  texts: [...figure.querySelectorAll("[data-steps]")].map((line) => ({
    line,
    now: JSON.parse(line.dataset.kept),
    steps: JSON.parse(line.dataset.steps),
  })),
}));

function kindOfChange({ texts }, step) {
  if (texts.every((text) => text.now === text.steps.includes(step))) return null;
  if (!texts.some((text) => text.now)) return "gained";
  return texts.some((text) => text.steps.includes(step)) ? "reworded" : "lost";
}

// The cards that have only just changed come first, so that each move of the slider shows.
function stepsFromChange(card, step) {
  const others = [...thresholds.keys()].filter((at) => kindOfChange(card, at) !== kindOfChange(card, step));
  return Math.min(thresholds.length, ...others.map((at) => Math.abs(at - step)));
}

function drawn({ figure, texts }, step) {
  for (const { line, now, steps } of texts) {
    const then = steps.includes(step);
    line.hidden = !now && !then;
    line.className = now === then ? "" : then ? "kept" : "dropped";
    line.querySelector("span").textContent = now === then ? "stays" : then ? "+ gained" : "− lost";
  }
  return figure;
}

function update() {
  const step = slider.valueAsNumber;
  for (const [name, count] of Object.entries(counts[step])) {
    (byId(`${name}-kept`) ?? byId(`${name}-count`)).textContent = count.toLocaleString("en");
  }
  for (const shown of document.querySelectorAll(".threshold")) shown.textContent = thresholds[step];
  slider.ariaValueText = thresholds[step];
  document.documentElement.style.setProperty("--threshold", `${100 * thresholds[step]}%`);
  byId("unchanged").hidden = false;
  for (const kind of ["gained", "lost", "reworded"]) {
    const changed = cards.filter((card) => kindOfChange(card, step) === kind);
    changed.sort((a, b) => stepsFromChange(a, step) - stepsFromChange(b, step));
    const figures = changed.slice(0, MOST_SHOWN).map((card) => drawn(card, step));
    byId(kind).querySelector(".gallery").replaceChildren(...figures);
    byId(kind).querySelector("h3 small").textContent = `${figures.length} shown`;
    byId(kind).hidden = !figures.length && !counts[step][kind];
    byId("unchanged").hidden ||= !byId(kind).hidden;
  }
}

slider.addEventListener("input", update);
update();
