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
from capfilt.rules.columns import DECISIONS
from capfilt.rules.corrected import is_among
from capfilt.rules.wishes import Row

PAGE = 24
Json = dict[str, Any]


class Place(NamedTuple):
    """Pages start at a sample, not at a number, so that a correction can't make one skip any."""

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
            own = positions(now, sheet, query)
            if sheet.shard.index == start.shard:
                own = own[(own < start.position) == backwards]
            if backwards:
                found = described(now, sheet, own[-room:].tolist(), query) + found
            else:
                found += described(now, sheet, own[:room].tolist(), query)
    return found


def count(now: Snapshot, query: Query, start: Place) -> Json:
    """How many samples are found, and how many of them lie before `start`."""
    counts = {index: count_in(now, sheet, query) for index, sheet in now.sheets.items()}
    before = sum(own for index, own in counts.items() if index < start.shard)
    if counts.get(start.shard):
        before += int((positions(now, now.sheets[start.shard], query) < start.position).sum())
    return {"total": sum(counts.values()), "before": before}


def place_of(now: Snapshot, query: Query, number: int) -> Place:
    """Of the sample that has so many before it, or else of the last."""
    last = None
    for sheet in now.sheets.values():
        if own := count_in(now, sheet, query):
            last = sheet, min(number, own - 1)
            if (number := number - own) < 0:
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
        return {name: own.to_pylist() for name, own in texts.items()} | {
            "score": score_names(table)
        }

    found = {name: Counter[str]() for name in ("reason", "source", "score")}
    for sheet in now.sheets.values():
        for name, values in now.answer(sheet, "choices", of_shard).items():
            found[name].update(values)
    return {name: list(own) if name == "score" else sorted(own) for name, own in found.items()}


def described(now: Snapshot, sheet: Sheet, wanted: list[int], query: Query) -> list[Json]:
    table = now.table(sheet)
    table = table.filter(is_among(table, "position", wanted))
    rows, marks = table.to_pylist(), now.marks(sheet)
    further = [n for n in table.column_names if n not in (*DECISIONS.names, "matched_checksum")]
    for row, is_found in zip(rows, query.matches(table, now.said(sheet)).tolist(), strict=True):
        mark = marks.get((row["checksum"], row["text"]))
        row |= {"found": is_found, "right": mark.right if mark else None}
    samples = (list(own) for _, own in groupby(rows, lambda row: row["position"]))
    return [sample(now, sheet, own, further) for own in samples]


def sample(now: Snapshot, sheet: Sheet, rows: list[Row], further: list[str]) -> Json:
    first = rows[0]

    def details(row: Row, names: list[str]) -> list[tuple[str, Any]]:
        values = ((name, row[name]) for name in names if row[name] is not None)
        return [(k, v) for k, v in values if not isinstance(v, float) or math.isfinite(v)]

    # A column that says the same of all its scored texts is about the picture.
    scored = [row for row in rows if row["itm"] is not None]
    shared = [n for n in further if scored[1:] and all(row[n] == first[n] for row in scored)]
    own = [name for name in further if name not in shared]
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
            | {"itm": dict(details(row, ["itm"])).get("itm"), "details": details(row, own)}
            for row in rows
        ],
    }


def is_usable(rows: list[Row]) -> bool:
    """Whether corrections can apply. They can't to a picture that could not be read."""
    return bool(rows[0]["width"])


def matched(now: Snapshot, rows: list[Row]) -> Json | None:
    """The picture that it is a copy of, unless that is a test set's."""
    row = next((row for row in rows if row.get("matched_checksum")), None)
    if not row or not (sheet := now.sheet_named(row["matched_shard"])):
        return None
    table, checksum = now.table(sheet), row["matched_checksum"]
    found = table["position"].filter(pc.equal(table["checksum"], checksum)).to_pylist()
    return (
        {"shard": sheet.shard.index, "position": found[0], "checksum": checksum} if found else None
    )
