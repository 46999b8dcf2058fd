"""Pages of samples, and their counts. A page reads only as many shards as it takes to fill it."""

import math
from collections import Counter
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.reviewing.catalog import Sheet, Snapshot
from capfilt.reviewing.queries import Query, score_names
from capfilt.rules.apply_corrections import Row
from capfilt.rules.columns import DECISIONS
from capfilt.rules.corrected import is_among

PAGE = 24
Json = dict[str, Any]


class Place(NamedTuple):
    """Where a page starts. It is a sample and not a count, so a correction can't make paging skip
    any."""

    shard: int = 0
    position: int = 0


def positions(now: Snapshot, sheet: Sheet, query: Query) -> NDArray[np.int64]:
    table = now.table(sheet)
    return np.unique(table["position"].to_numpy()[query.matches(table, now.said(sheet))])


def count_in(now: Snapshot, sheet: Sheet, query: Query) -> int:
    return now.answer(sheet, query, lambda _: len(positions(now, sheet, query)))


def page(now: Snapshot, query: Query, start: Place, backwards: bool = False) -> list[Json]:
    """The samples from `start` on or, going backwards, those before it."""
    found: list[Json] = []
    indexes = [i for i in now.sheets if (i <= start.shard if backwards else i >= start.shard)]
    for sheet in (now.sheets[index] for index in sorted(indexes, reverse=backwards)):
        if not (room := PAGE - len(found)):
            break
        if count_in(now, sheet, query):
            matching = positions(now, sheet, query)
            if sheet.shard.index == start.shard:
                matching = matching[(matching < start.position) == backwards]
            if backwards:
                found = described(now, sheet, matching[-room:].tolist(), query) + found
            else:
                found += described(now, sheet, matching[:room].tolist(), query)
    return found


def count(now: Snapshot, query: Query, start: Place) -> Json:
    """How many samples are found, and how many of them lie before `start`."""
    counts = {index: count_in(now, sheet, query) for index, sheet in now.sheets.items()}
    before = sum(number for index, number in counts.items() if index < start.shard)
    if counts.get(start.shard):
        before += int((positions(now, now.sheets[start.shard], query) < start.position).sum())
    return {"total": sum(counts.values()), "before": before}


def place_of(now: Snapshot, query: Query, number: int) -> Place:
    """Find the place of the matching sample at index `number`, or of the last one if there are
    fewer."""
    last = None
    for sheet in now.sheets.values():
        if matching := count_in(now, sheet, query):
            last = sheet, min(number, matching - 1)
            if (number := number - matching) < 0:
                break
    return (
        Place(last[0].shard.index, int(positions(now, last[0], query)[last[1]]))
        if last
        else Place()
    )


def choices(now: Snapshot) -> Json:
    """What the filters can be set to."""

    def of_shard(table: pa.Table) -> Json:
        texts = {name: pc.unique(table[name]).drop_null() for name in ("reason", "source")}
        return {name: values.to_pylist() for name, values in texts.items()} | {
            "score": score_names(table)
        }

    found = {name: Counter[str]() for name in ("reason", "source", "score")}
    for sheet in now.sheets.values():
        for name, values in now.answer(sheet, "choices", of_shard).items():
            found[name].update(values)
    return {
        name: list(counts) if name == "score" else sorted(counts) for name, counts in found.items()
    }


def described(now: Snapshot, sheet: Sheet, wanted: list[int], query: Query) -> list[Json]:
    table = now.table(sheet)
    table = table.filter(is_among(table, "position", wanted))
    rows, marks = table.to_pylist(), now.marks(sheet)
    further = [n for n in table.column_names if n not in (*DECISIONS.names, "matched_checksum")]
    for row, is_found in zip(rows, query.matches(table, now.said(sheet)).tolist(), strict=True):
        mark = marks.get((row["checksum"], row["text"]))
        row |= {"found": is_found, "right": mark.right if mark else None}
    samples = (list(sample_rows) for _, sample_rows in groupby(rows, lambda row: row["position"]))
    return [sample(now, sheet, sample_rows, further) for sample_rows in samples]


def sample(now: Snapshot, sheet: Sheet, rows: list[Row], further: list[str]) -> Json:
    first = rows[0]

    def details(row: Row, names: list[str]) -> list[tuple[str, Any]]:
        values = ((name, row[name]) for name in names if row[name] is not None)
        return [(k, v) for k, v in values if not isinstance(v, float) or math.isfinite(v)]

    # A column with the same value for all scored texts describes the picture.
    scored = [row for row in rows if row["itm"] is not None]
    shared = [n for n in further if scored[1:] and all(row[n] == first[n] for row in scored)]
    per_text = [name for name in further if name not in shared]
    return {
        **{name: first[name] for name in ("position", "key", "checksum", "width", "height")},
        "shard": sheet.shard.index,
        "shard_name": sheet.shard.name,
        "usable": is_usable(rows),
        "corrected": bool(now.corrections.of(first["checksum"], first["key"])),
        "details": details(first, shared),
        "matched": matched(now, rows),
        "texts": [
            {name: row[name] for name in ("source", "text", "kept", "reason", "found", "right")}
            | {"itm": dict(details(row, ["itm"])).get("itm"), "details": details(row, per_text)}
            for row in rows
        ],
    }


def is_usable(rows: list[Row]) -> bool:
    """Whether corrections can apply. They can't to a picture that could not be read."""
    return bool(rows[0]["width"])


def matched(now: Snapshot, rows: list[Row]) -> Json | None:
    """Return the picture that this sample is a copy of, unless that is in a test set."""
    row = next((row for row in rows if row.get("matched_checksum")), None)
    if not row or not (sheet := now.sheet_named(row["matched_shard"])):
        return None
    table, checksum = now.table(sheet), row["matched_checksum"]
    found = table["position"].filter(pc.equal(table["checksum"], checksum)).to_pylist()
    return (
        {"shard": sheet.shard.index, "position": found[0], "checksum": checksum} if found else None
    )
