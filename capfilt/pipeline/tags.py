"""Says which tags a run has, and gives each text its picture's score for them."""

from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.errors import ShardError, UsageError
from capfilt.io.damage import DamagedFile
from capfilt.io.tables import read_table
from capfilt.pipeline.plan import first_of_run
from capfilt.pipeline.probes import file_of, stored_probe
from capfilt.readers.fields import numeric_fields
from capfilt.records import Shard
from capfilt.rules.columns import ANNOTATIONS, DECISIONS
from capfilt.rules.scores import with_picture_column
from capfilt.settings.pictures import BLANK, EMBEDDING, EMBEDDINGS, SHARPNESS
from capfilt.settings.scoring import EXTRA_SCORES
from capfilt.settings.tags import SHIPPED_TAGS
from capfilt.store.state import RunDir

TAKEN_NAMES = {*ANNOTATIONS.names, *DECISIONS.names, *EXTRA_SCORES, BLANK, SHARPNESS}


def settle_tags(run: RunDir, stored: Collection[str]) -> None:
    """Adds the shipped tags that the rules name, unless a model or the input has such a number.

    `stored` are the names of the models' scores.
    """
    rules = run.settings.selecting
    tags = rules.tagging.tags
    for name in tags:
        if name.lower() in TAKEN_NAMES or name in stored:
            raise UsageError(f"--tag {name}: the run has a column of that name; choose another")
    known = {*stored, *map(str.lower, tags)}
    if named := {name for name in rules.scores if name in SHIPPED_TAGS} - known:
        run.settings = run.settings.changed(tag=[*rules.tagging.tag, *not_in_input(run, named)])


def not_in_input(run: RunDir, names: set[str]) -> list[str]:
    """As far as the scored shards tell and, while there are others, the first samples."""
    web = [shard for shard in run.shards if not shard.trusted]
    unseen, looked_at = set(names), 0
    for shard in run.having(run.scores, web):
        with suppress(ShardError, OSError, KeyError):  # Format version 1 stored no fields.
            if unseen and run.scores:
                fields = read_table(run.table(run.scores, shard))[0]["fields"].combine_chunks()
                unseen -= set(pc.unique(fields.keys).to_pylist())
                looked_at += 1
    samples = first_of_run(run)
    while unseen and looked_at < len(web) and (sample := next(samples, None)):
        unseen -= numeric_fields(sample).keys()
    return sorted(unseen)


def with_tags(run: RunDir, shard: Shard, table: pa.Table) -> pa.Table:
    """The trusted set and the pictures that were skipped have no embeddings, and get nulls."""
    if not (tags := run.settings.selecting.tagging.tags):
        return table
    positions, embeddings = pa.array([], pa.int64()), None
    if not shard.trusted:
        found = read_table(run.table(run.pictures[EMBEDDINGS], shard))[0].drop_null()
        if len(found):
            positions = found["position"]
            embeddings = pc.list_flatten(found[EMBEDDING]).to_numpy().reshape(len(found), -1)
    for name, tag in tags.items():
        scores = pa.array([], pa.float64())
        if embeddings is not None:
            if not (probe := stored_probe(run, tag)):
                raise DamagedFile.at(file_of(run, tag))
            scores = pa.array(probe.scores(embeddings))
        table = with_picture_column(table, name, positions, scores)
    return table
