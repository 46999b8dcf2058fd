// The search and the filters, as a form.

import { byId, element, inTurn } from "./common.js";
import { labelOf } from "./drawing.js";

// In a larger run, a search waits for Enter.
const SEARCHED_AS_TYPED = 50000;
const TYPING_MILLISECONDS = 250;

const form = byId("filters");
let runSize = Infinity;

export const setRunSize = (samples) => (runSize = samples);
export const read = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));

export function focusSearch() {
  form.elements.search.focus();
  form.elements.search.select();
}

export function fill(wanted) {
  for (const field of [...form.elements].filter((one) => one.name)) {
    const value = wanted[field.name] ?? field.options?.[0].value ?? "";
    if (field.type === "checkbox") field.checked = !!value;
    else field.value = value;
    // The menus are filled only after the first page is shown.
    if (field.options && field.value !== value) field.add(new Option(labelOf(value), value, false, true));
  }
}

export function offer(choices) {
  for (const [name, meanings] of Object.entries(choices)) {
    const menu = form.elements[name];
    for (const [value, title] of Object.entries(meanings)) {
      const option = [...menu.options].find((one) => one.value === value) ??
        menu.appendChild(element("option", { value }, labelOf(value)));
      option.title = title;
    }
  }
}

// `apply` is told whether Enter was pressed.
export function onChange(apply) {
  let typing;
  const soon = () => inTurn(() => apply(false));
  form.oninput = () => {
    clearTimeout(typing);
    if (runSize <= SEARCHED_AS_TYPED) typing = setTimeout(soon, TYPING_MILLISECONDS);
  };
  form.onchange = ({ target }) => {
    if (target.matches("select, [type=checkbox]")) target.blur(); // The keys act on the samples again.
    soon();
  };
  form.onreset = () => setTimeout(soon);
  form.onsubmit = (event) => {
    event.preventDefault();
    document.activeElement.blur();
    inTurn(() => apply(true));
  };
}
