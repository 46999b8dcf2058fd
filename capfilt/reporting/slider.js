const slider = document.getElementById("threshold");
const keptAt = JSON.parse(slider.dataset.keptAt);

function update() {
  const step = Math.round(slider.value * 100);
  const counts = Object.fromEntries(Object.entries(keptAt).map(([name, at]) => [name, at[step]]));
  counts.pairs = counts.web + counts.synthetic;
  for (const [name, count] of Object.entries(counts)) {
    document.getElementById(`${name}-kept`).textContent = count.toLocaleString("en");
  }
  for (const shown of document.querySelectorAll(".threshold")) {
    shown.textContent = (step / 100).toFixed(2);
  }
  document.documentElement.style.setProperty("--threshold", `${step}%`);
}

slider.addEventListener("input", update);
update();
