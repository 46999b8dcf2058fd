"""Reads the scores that a selection needs, and refuses one that asks for others."""

import logging
from collections import Counter
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.config import EXTRA_SCORES
from capfilt.errors import ChangedInput, UsageError
from capfilt.formats.fields import numeric_fields
from capfilt.formats.reading import first_samples, read_shard
from capfilt.records import Shard
from capfilt.rundir.state import Pass, RunDir
from capfilt.rundir.tables import ANNOTATIONS, read_table
from capfilt.selection.scores import field_name

NAMED_FIELDS = 40

log = logging.getLogger("capfilt")


def read_scores(run: RunDir, shard: Shard, of: Pass) -> tuple[pa.Table, dict[str, str]]:
    """With every column of today's format, whichever version wrote them."""
    table, notes = read_table(run.table(of, shard))
    settings = run.settings
    needs_fields = settings.min_side or settings.max_aspect or any(map(field_name, settings.scores))
    if "fields" not in table.column_names and needs_fields and not shard.trusted:
        table = table.append_column("fields", fields_from_input(run, shard, of, table))
    for column in ANNOTATIONS:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table, notes


def fields_from_input(run: RunDir, shard: Shard, of: Pass, table: pa.Table) -> pa.Array:
    """Format version 1 stored none."""
    samples, found = read_shard(run.with_entries(shard), of.reading), []
    keys = zip(table["position"].to_pylist(), table["key"].to_pylist(), strict=True)
    for sample, rows in zip_longest(samples, Counter(keys).items()):
        if not sample or not rows or rows[0] != (sample.position, sample.key):
            raise ChangedInput(
                "it has changed since it was scored; `capfilt run` will score it again"
            )
        found += [numeric_fields(sample, index) for index in range(rows[1])]
    return pa.array(found, ANNOTATIONS.field("fields").type)


def warn_of_unseen_fields(run: RunDir) -> None:
    """Before the models spend hours. Later samples may have what the first ones lack."""
    wanted = {field for name in run.settings.scores if (field := field_name(name))}
    samples = first_samples(map(run.with_entries, run.shards), run.settings)
    while wanted and (sample := next(samples, None)):
        wanted -= numeric_fields(sample).keys()
    for field in sorted(wanted):
        log.warning("none of the first samples has a number named %s", field)


def require_named_scores(run: RunDir) -> None:
    """A mistyped name would drop everything."""
    for name in set(run.settings.scores) & set(EXTRA_SCORES):
        if run.scores and name not in run.scores.extra_scores:
            raise UsageError(
                f"the run has no {name} scores; add them with `capfilt score --extra-score {name}`"
            )
    wanted = {field for name in run.settings.scores if (field := field_name(name))}
    found: set[str] = set()
    scored = [(shard, of) for shard, of in run.scored() if not shard.trusted] if wanted else []
    for shard, of in scored:
        fields = read_scores(run, shard, of)[0]["fields"].combine_chunks()
        found.update(pc.unique(fields.keys).to_pylist())
        if wanted <= found:
            return
    if scored:
        known = ", ".join(["itm", *EXTRA_SCORES, *sorted(found)[:NAMED_FIELDS]])
        raise UsageError(
            f"no sample has a number named {min(wanted - found)}; there are {known}. "
            "Give the rule again with one of those"
        )
