"""Reads a person's changes to RUN/folder/metadata.jsonl. Only a row's `text` can be edited."""

import json
from posixpath import join
from typing import Any

from capfilt.pipeline.edits.pairs import Doubt, Folder, Pair
from capfilt.readers.folder import METADATA
from capfilt.store.outputs import INDEX, OutputFolder

Row = dict[str, Any]


def examine_metadata(
    folder: Folder, store: OutputFolder, split: str
) -> dict[str, list[str]] | None:
    """Give a split's pairs the texts that were edited there, or note a doubt. If the file has been
    edited and is understood, return each receipt's rows as they are now."""
    contents, file = folder.contents, join(split, METADATA)
    if file not in contents.changed.get(INDEX, ()) or file not in contents.present:
        return None
    ids = [receipt.id for receipt in contents.by_split[split]]
    written = {id: store.rows(id) for id in ids}
    data = (store.folder / file).read_bytes()
    pairs = [pair for pair in folder.pairs if pair.file and pair.split == split]
    if is_cut(data, "".join(f"{row}\n" for rows in written.values() for row in rows).encode()):
        return None  # It holds nothing of a person's, and the export writes it again.
    before = {row["id"]: (id, row) for id in ids for row in map(json.loads, written[id])}
    try:
        rows = parse(data, {name: row for name, (_, row) in before.items()})
        texts = [(pair, edited_text(pair, before, rows)) for pair in pairs]
    except ValueError as problem:
        folder.doubts.append(Doubt(f"{file} {problem}", [file], []))
        return None
    for pair, text in texts:
        if text:
            pair.read_text(text)
    now: dict[str, list[str]] = {id: [] for id in ids}
    for name, row in rows.items():
        now[before[name][0]].append(json.dumps(row, ensure_ascii=False))
    return now


def is_cut(data: bytes, written: bytes) -> bool:
    """A person deletes whole rows. A file that ends within one, or has none, is damaged."""
    start = data.rstrip(b"\0")
    ends_a_row = start.endswith(b"\n") or written[len(start) : len(start) + 1] == b"\n"
    return not start.strip() or (written.startswith(start) and not ends_a_row)


def parse(data: bytes, written: dict[str, Row]) -> dict[str, Row]:
    """Return the rows by id. ValueError says what can't be taken in."""
    try:
        lines = data.decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError("can't be read (save it as UTF-8)") from None
    rows = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            was = written[row["id"]]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ValueError(f"line {number} is not JSON with an id of capfilt's") from None
        others = (row.keys() | was.keys()) - {"text", "file_name"}
        if changed := [name for name in sorted(others) if row.get(name) != was.get(name)]:
            raise ValueError(f"line {number} has another {changed[0]} (only text can be edited)")
        if row["id"] in rows or not isinstance(row.get("text"), str):
            raise ValueError(f"line {number} repeats an id, or has no text")
        rows[row["id"]] = row
    return rows


def edited_text(pair: Pair, before: dict[str, tuple[str, Row]], rows: dict[str, Row]) -> str | None:
    """Return the pair's text if it has been edited in its row."""
    if not (row := rows.get(pair.written.id)):
        raise ValueError(f"has no row for {pair.file} (to drop a picture, delete it)")
    was = before[pair.written.id][1]
    if row.get("file_name") not in (was["file_name"], pair.place.removeprefix(f"{pair.split}/")):
        raise ValueError(f"has another file_name for {pair.file} (rename the file itself)")
    if (text := pair.bare(row["text"])) == pair.bare(was["text"]):
        return None
    if not text or pair.new_text not in (None, text):
        raise ValueError(f"and the sidecar of {pair.file} differ (give them the same text)")
    return text
