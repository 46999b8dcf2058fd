"""Lays a person's corrections over the rules' decisions, and takes them off again."""

import json
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capfilt.rules.apply_corrections import NetEffect, Row
from capfilt.rules.columns import RULED_OUT
from capfilt.rules.corrections import Corrections

# A note in the table's metadata. By a sample's position: why the rules drop each of its texts.
OVERRULED = b"overruled"


def corrected(decisions: pa.Table, corrections: Corrections, policy: str = "both") -> pa.Table:
    """`decisions` are whole samples of one shard, in order. If they have been corrected before,
    that is taken back first. A text that they lack gets a row after its picture's others."""
    decisions, overruled, changed = uncorrected(decisions), {}, []
    ruled_out = set(json.loads((decisions.schema.metadata or {}).get(RULED_OUT, "[]")))
    here = corrections.by_picture.keys() & pc.unique(decisions["checksum"]).to_pylist()
    for rows in samples(decisions, "checksum", list(here)):
        first = rows[0]
        is_usable = bool(first["width"])  # Only a picture that could be decoded has a size.
        if is_usable and (lines := corrections.of(first["checksum"], first["key"], first["shard"])):
            result = NetEffect(lines).applied(rows, policy, first["position"] in ruled_out)
            if result != rows:
                overruled[first["position"]] = [row["reason"] for row in rows]
                changed += result
    if not changed:
        return decisions
    notes = (decisions.schema.metadata or {}) | {OVERRULED: json.dumps(overruled).encode()}
    return with_samples(decisions, changed).replace_schema_metadata(notes)


def uncorrected(decisions: pa.Table) -> pa.Table:
    """Return the decisions as the rules alone made them."""
    notes = dict(decisions.schema.metadata or {})
    if OVERRULED not in notes:
        return decisions
    overruled = {int(at): why for at, why in json.loads(notes.pop(OVERRULED)).items()}
    restored = [
        row | {"kept": reason is None, "reason": reason}
        for rows in samples(decisions, "position", list(overruled))
        for row, reason in zip(rows, overruled[rows[0]["position"]], strict=False)
    ]
    return with_samples(decisions, restored).replace_schema_metadata(notes or None)


def is_among(table: pa.Table, column: str, values: list[Any]) -> pa.ChunkedArray:
    return pc.is_in(table[column], pa.array(values, table[column].type))


def samples(table: pa.Table, column: str, values: list[Any]) -> list[list[Row]]:
    rows = table.filter(is_among(table, column, values)).to_pylist()
    return [list(sample) for _, sample in groupby(rows, lambda row: row["position"])]


def with_samples(table: pa.Table, rows: list[Row]) -> pa.Table:
    """These rows take the place of all that their samples had."""
    replaced = is_among(table, "position", [row["position"] for row in rows])
    parts = [table.filter(pc.invert(replaced)), pa.Table.from_pylist(rows, table.schema)]
    joined = pa.concat_tables(parts)
    return joined.take(np.argsort(joined["position"].to_numpy(), kind="stable"))
