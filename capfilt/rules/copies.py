"""The columns that name the picture which another was found to copy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capfilt.rules.scores import Mask

MATCHED = ("matched_shard", "matched_key", "matched_checksum")


def with_matches(
    table: pa.Table, matches: pa.Table | None = None, on: str = "checksum"
) -> pa.Table:
    """Gives each row that is in `matches` its values there. Other rows keep what they had."""
    for name in MATCHED:
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table), pa.string()))
        if matches:
            rows = pc.index_in(table[on], value_set=matches[on].combine_chunks())
            column = pc.coalesce(matches[name].take(rows), table[name])
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def is_matched(table: pa.Table) -> Mask:
    if MATCHED[0] not in table.column_names:
        return np.zeros(len(table), bool)
    return table[MATCHED[0]].is_valid().to_numpy()
