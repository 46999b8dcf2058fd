"""Reads the scores that a selection needs, and refuses one that asks for others."""

import logging
from collections import Counter
from collections.abc import Collection
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.errors import ChangedInput, ShardError, UsageError
from capfilt.io.tables import read_table
from capfilt.pipeline.copies.matching import with_test_matches
from capfilt.pipeline.plan import first_of_run
from capfilt.pipeline.tags import settle_tags, with_tags
from capfilt.readers.fields import numeric_fields
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.rules.columns import ANNOTATIONS, annotations_with
from capfilt.rules.scores import field_name, with_picture_column
from capfilt.settings.pictures import BLANK, CHECKS, SHARPNESS
from capfilt.settings.scoring import EXTRA_SCORES
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

NAMED_FIELDS = 40

log = logging.getLogger("capfilt")


def read_scores(run: RunDir, shard: Shard, of: Pass) -> tuple[pa.Table, dict[str, str]]:
    """Each text's scores, and beside them what the image passes say of its picture."""
    table, notes = read_text_scores(run, shard, of)
    table = with_tags(run, shard, with_checks(run, shard, table))
    return with_test_matches(run, shard, table), notes


def read_text_scores(run: RunDir, shard: Shard, of: Pass) -> tuple[pa.Table, dict[str, str]]:
    """With every column of today's format, whichever version wrote them."""
    table, notes = read_table(run.table(of, shard))
    rules = run.settings.selecting
    needs_fields = rules.min_side or rules.max_aspect or named_fields(run, run.score_names)
    if "fields" not in table.column_names and needs_fields and not shard.trusted:
        table = table.append_column("fields", fields_from_input(run, shard, of, table))
    for column in annotations_with(dict.fromkeys([*run.score_names, *EXTRA_SCORES])):
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table, notes


def with_checks(run: RunDir, shard: Shard, table: pa.Table) -> pa.Table:
    """The trusted set is never checked, and gets empty columns."""
    checks = run.pictures.get(CHECKS)
    if not checks or CHECKS not in run.settings.image_passes:
        return table
    if shard.trusted:
        return with_picture_column(table, SHARPNESS, [], pa.array([], pa.float32()))
    found = read_table(run.table(checks, shard))[0]
    table = with_picture_column(table, BLANK, found["position"], found[BLANK])
    if SHARPNESS in run.settings.selecting.scores and has_field(table, SHARPNESS):
        return table  # A rule that names a field of the input means that field.
    return with_picture_column(table, SHARPNESS, found["position"], found[SHARPNESS])


def has_field(table: pa.Table, name: str) -> bool:
    return pc.map_lookup(table["fields"], name, "first").null_count < len(table)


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


def named_fields(run: RunDir, stored: Collection[str]) -> set[str]:
    """The input's fields that the rules name, given the scores that the models store."""
    known = [*stored, *run.settings.picture_scores]
    return {field for name in run.settings.selecting.scores if (field := field_name(name, known))}


def warn_of_unseen_fields(run: RunDir, stored: Collection[str]) -> None:
    """Before the models spend hours. Later samples may have what the first ones lack."""
    wanted, samples = named_fields(run, stored), first_of_run(run)
    while wanted and (sample := next(samples, None)):
        wanted -= numeric_fields(sample).keys()
    for field in sorted(wanted):
        log.warning("none of the first samples has a number named %s", field)


def require_named_scores(run: RunDir) -> None:
    """A mistyped name would drop everything."""
    settle_tags(run, run.score_names)
    for name in set(run.settings.selecting.scores) & set(EXTRA_SCORES):
        if run.scores and name not in run.scores.columns:
            raise UsageError(
                f"the run has no {name} scores; add them with `capfilt score --extra-score {name}`"
            )
    require_named_fields(run)


def require_named_fields(run: RunDir) -> None:
    wanted = named_fields(run, run.score_names)
    found: set[str] = set()
    scored = [(shard, of) for shard, of in run.scored() if not shard.trusted] if wanted else []
    for shard, of in scored:
        try:
            fields = read_text_scores(run, shard, of)[0]["fields"].combine_chunks()
        except (ShardError, OSError):
            return  # It may be the shard that has them, and `select` will report it.
        found.update(pc.unique(fields.keys).to_pylist())
        if wanted <= found:
            return
    if scored:
        tags = run.settings.selecting.tagging.tags
        known = ", ".join(
            dict.fromkeys(
                [
                    "itm",
                    *EXTRA_SCORES,
                    SHARPNESS,
                    *tags,
                    *run.score_names,
                    *sorted(found)[:NAMED_FIELDS],
                ]
            )
        )
        raise UsageError(
            f"no sample has a number named {min(wanted - found)}; there are {known}. "
            "Give the rule again with one of those"
        )
