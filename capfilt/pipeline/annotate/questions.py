"""Finds what the judge has yet to be asked: the statements that the rules would otherwise keep."""

from capfilt.errors import ShardError
from capfilt.io.damage import report_damage
from capfilt.io.tables import damaged_among
from capfilt.pipeline.columns import read_columns
from capfilt.records import Shard
from capfilt.rules.verdicts import Questions, Verdicts
from capfilt.store import opinions
from capfilt.store.run import Run


def open_questions(run: Run, shard: Shard) -> Questions:
    assert run.scores
    columns = read_columns(run, shard, run.scores)[0]
    return Verdicts(columns, run.settings.rules, run.scores.scripts, run.captions_wanted).questions


def has_open_questions(run: Run, shard: Shard) -> bool:
    if (table := opinions.table_of(run, shard)).info() and damaged_among([table]):
        report_damage(table)
        table.remove()
    try:
        return bool(open_questions(run, shard))
    except (ShardError, OSError):
        return False  # `select` meets the same fault, and reports it.
