// Saves what is said of one sample.

import { save, say } from "./common.js";
import { isKept } from "./drawing.js";
import { placeOf, refresh, update, view } from "./paging.js";
import { selectedText } from "./sample.js";
import { done } from "./undoing.js";

// Returns the sample as it then is. The server refuses if its texts are no longer those `seen`.
export async function correct(sample, said, what, seen = sample.seen) {
  if (!sample.usable) throw new Error(`This sample can't be used: ${sample.texts[0].reason}`);
  const [place, message] = [placeOf(sample), `${sample.key}: ${what}`];
  const { text, source } = selectedText();
  const body = { ...place, checksum: sample.checksum, seen, query: view.query, ...said };
  const { change, sample: changed } = await save("correct", body, message).catch(async (error) => {
    if (error.isOutdated) await refresh();
    throw error;
  });
  done({ change, message, place, row: { text, source } });
  update(changed);
  if (!isKept(changed) && !["drop", "undo"].includes(said.action)) {
    const cause = said.text ? "a rule drops the picture. K keeps it." : "all its texts are dropped. Keep one, or write one.";
    say(`Saved, but ${cause}`, "failed");
  }
  return changed;
}
