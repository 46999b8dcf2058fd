"""The tables in RUN/work/copies. Each is named after all that it was made from."""

from collections.abc import Callable, Collection

import pyarrow as pa

from capfilt.io.damage import DamagedFile, report_damage
from capfilt.io.storage import Location
from capfilt.io.tables import read_table, to_bytes
from capfilt.records import fingerprint
from capfilt.store.run import Run

# Raise it with any change to these tables, or to what the searches find.
FORMAT_VERSION = 1


def folder(run: Run, kind: str) -> Location:
    return run.work / "copies" / kind


def name_for(*sources: object) -> str:
    return f"{fingerprint(FORMAT_VERSION, *sources)}.parquet"


def made_once(file: Location, make: Callable[[], pa.Table]) -> pa.Table:
    try:
        return read_table(file)[0]
    except FileNotFoundError:
        pass
    except DamagedFile:
        report_damage(file)
    file.write_bytes(to_bytes(table := make()))
    return table


def remove_all_but(within: Location, wanted: Collection[str]) -> None:
    for name in within.names().difference(wanted):
        if name.endswith(".parquet"):
            (within / name).remove()
