// What both modes need. Data only ever becomes text nodes, never markup.

export const byId = (id) => document.getElementById(id);
export const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export async function fetched(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("`capfilt review` does not answer; start it again, and open the address that it prints");
  });
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw Object.assign(new Error(error), { isOutdated: response.status === 409 });
  }
  return response;
}

export const get = async (path, query = {}, signal = null) =>
  (await fetched(`${path}?${new URLSearchParams(query)}`, { signal })).json();

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await fetched(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

const SECONDS_SHOWN = 3;
let fading;

// A failure stays until the next message.
export function say(message, kind = "") {
  Object.assign(byId("status"), { textContent: message, className: kind });
  clearTimeout(fading);
  if (kind === "saved") fading = setTimeout(() => say(""), SECONDS_SHOWN * 1000);
}

export const complain = (error) => say(error.message, "failed");

export async function save(path, body, message) {
  say("Saving…");
  const answer = await post(path, body).catch((error) => {
    throw Object.assign(error, { message: `Not saved: ${error.message}` });
  });
  say(`Saved: ${message}`, "saved");
  document.dispatchEvent(new Event("saved"));
  return answer;
}

let lastInLine = Promise.resolve();
let failures = 0;

// Actions run one after another, so quick keys act on the samples that they were meant for.
// After a failure, those that were already waiting would not, and so they are left out.
export function inTurn(action) {
  const failuresBefore = failures;
  lastInLine = lastInLine
    .then(() => failures === failuresBefore && action())
    .catch((error) => {
      failures += 1;
      complain(error);
    });
  return lastInLine;
}

// The browser's storage, for this run: `sessionStorage` is one tab's, and `localStorage` outlasts it.
const nameFor = (what) => `capfilt ${document.body.dataset.run} ${what}`;
export const stored = (storage, what) => JSON.parse(storage.getItem(nameFor(what)));
export const store = (storage, what, value) => storage.setItem(nameFor(what), JSON.stringify(value));

// The address holds the view, so that a reload comes back to it. A new address has none, and
// starts where the last one ended.
export function remembered() {
  const last = stored(sessionStorage, "view") ?? stored(localStorage, "view") ?? {};
  return location.hash ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : last;
}

export function remember(view) {
  history.replaceState(null, "", `#${new URLSearchParams(view)}`);
  for (const storage of [sessionStorage, localStorage]) store(storage, "view", view);
}
