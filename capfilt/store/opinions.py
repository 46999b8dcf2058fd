"""RUN/work/opinions: all that a judge has said of each shard's pictures.

An answer is known by its picture and its statement, so it outlasts a change of the captioner, the
filter or the rules.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from capfilt.io.storage import Location
from capfilt.io.tables import read_table, write_rows
from capfilt.records import Shard
from capfilt.store.run import Run

Answer = dict[str, Any]

# Stored like this, a table grows with every answer, so its size tells its states apart.
UNPACKED = {"compression": "none", "use_dictionary": False, "write_statistics": False}


def table_of(run: Run, shard: Shard) -> Location:
    assert run.opinions
    return run.folder(run.opinions) / f"{shard.stem}.parquet"


def states(run: Run) -> dict[str, list[object]]:
    """By a shard's stem: what its decisions depend on. It takes one listing."""
    if not (of := run.opinions):
        return {}
    sizes = {name.partition(".")[0]: info.size for name, info in run.folder(of).children().items()}
    return {shard.stem: [of.fingerprint, sizes.get(shard.stem)] for shard in run.shards}


def read_answers(run: Run, shard: Shard) -> list[Answer]:
    try:
        return read_table(table_of(run, shard))[0].to_pylist()
    except FileNotFoundError:
        return []


def by_picture(answers: Iterable[Answer]) -> dict[str, dict[str, float]]:
    """Checksum -> statement -> margin."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for answer in answers:
        found[answer["checksum"]][answer["text"]] = answer["margin"]
    return found


def add_answers(run: Run, shard: Shard, new: Iterable[Answer]) -> None:
    assert run.opinions
    answers = [*read_answers(run, shard), *new]
    numbers = dict.fromkeys(["margin", *run.opinions.columns], pa.float32())
    schema = pa.schema({"checksum": pa.string(), "text": pa.string()} | numbers)
    with write_rows(table_of(run, shard), schema, write_page_checksum=True, **UNPACKED) as rows:
        for answer in answers:
            rows.add(answer)
