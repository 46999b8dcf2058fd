"""Finds the stored tables that can no longer be read, so that their shards count as pending."""

from collections.abc import Iterable

from capfilt.io.damage import DamagedFile, parsed, report_damage
from capfilt.io.storage import Location, for_each
from capfilt.io.tables import read_table
from capfilt.records import Shard
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir


def is_readable(table: Location) -> bool:
    try:
        read_table(table)
    except DamagedFile:
        return False
    return True


def damaged(tables: list[Location]) -> list[Location]:
    return [t for t, ok in zip(tables, for_each(is_readable, tables), strict=True) if not ok]


def versions(run: RunDir, of: Pass) -> dict[str, str]:
    return {name: file.version for name, file in run.folder(of).children().items()}


def record_of(run: RunDir, of: Pass) -> Location:
    return run.work / "checked" / f"{of.kind}-{of.fingerprint}.json"


def remove_damaged_tables(run: RunDir, of: Pass | None, shards: Iterable[Shard]) -> None:
    """Reads only those that have been touched since `vouch_for_tables`."""
    if of:
        checked, now = parsed(record_of(run, of), dict) or {}, versions(run, of)
        touched = [n for n in map(of.file_name, shards) if n in now and now[n] != checked.get(n)]
        for table in damaged([run.folder(of) / name for name in touched]):
            report_damage(table)
            table.remove()


def vouch_for_tables(run: RunDir, of: Pass | None, shards: Iterable[Shard]) -> None:
    """For shards whose tables this command has checked or written."""
    if of:
        now = versions(run, of)
        whole = {name: now[name] for name in map(of.file_name, shards) if name in now}
        if whole != (parsed(record_of(run, of), dict) or {}):
            record_of(run, of).write_json(whole, indent=None)
