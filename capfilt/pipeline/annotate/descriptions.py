"""Recalls and writes one shard's table of an image pass: a row for each sample."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from capfilt.backends.base import Description
from capfilt.io.prefetch import Decoded
from capfilt.io.storage import Location
from capfilt.io.tables import RowWriter
from capfilt.pipeline.annotate.results import readable
from capfilt.rules.columns import PICTURES


class Descriptions:
    """What earlier tables say of a shard's pictures, by checksum."""

    def __init__(self, tables: Sequence[Location]) -> None:
        self._rows: dict[str | None, tuple[pa.Table, int]] = {}
        for table in readable(tables):
            described = table.drop_columns(PICTURES.names)
            is_described = described.column(0).is_valid().to_pylist()
            for row, checksum in enumerate(table["checksum"].to_pylist()):
                if is_described[row]:
                    self._rows[checksum] = described, row

    def recall(self, image: Decoded) -> Description | None:
        if image.sample.problem or image.checksum not in self._rows:
            return None
        table, row = self._rows[image.checksum]
        return {name: value_of(table[name][row]) for name in table.column_names}


def value_of(cell: pa.Scalar) -> Any:
    """A vector as an array, which takes a sixteenth of a list's memory."""
    is_vector = isinstance(cell, pa.ListScalar) and cell.is_valid
    return cell.values.to_numpy(zero_copy_only=False) if is_vector else cell.as_py()


def add_description(rows: RowWriter, image: Decoded, description: Description | None) -> None:
    sample = image.sample
    named = {"position": sample.position, "key": sample.key, "checksum": image.checksum}
    rows.add(named | (description or {}))
