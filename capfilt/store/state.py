"""Reads and writes a run's state: work/run.json, work/plan.json and the listings."""

import re
from dataclasses import asdict, replace
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.damage import parsed
from capfilt.io.storage import Location
from capfilt.records import Shard
from capfilt.settings.layout import PLAN, STATE, WORK
from capfilt.settings.run import Settings
from capfilt.store import upgrade
from capfilt.store.passes import Pass
from capfilt.store.run import FORMAT_VERSION, Run, listing
from capfilt.store.work_files import SPARE, as_json


def existing_run(root: Location) -> Run:
    if not is_run(root):
        raise UsageError(f"{root} is not a run directory; start with `capfilt plan` or `run`")
    if (run := read_run(root)).lost:
        raise UsageError(
            f"{run.work / run.lost[0]} is damaged or missing; give `capfilt run` the inputs "
            "and settings again, and it will take up the stored results"
        )
    return run


def read_run(root: Location) -> Run:
    """Return the run in today's format, whichever release stored it. Nothing is written."""
    if not is_run(root):
        return Run.new(root)
    run = Run.new(root)
    state = run.files.read_with_spare(STATE, lambda stored: parse_state(stored, root))
    shards = run.files.read_with_spare(PLAN, lambda rows: [*map(parse_shard, rows)] or None)
    version, recorded = state or (None, {})
    lost = [name for name, value in {STATE: state, PLAN: shards}.items() if value is None]
    run = replace(run, shards=shards or (), lost=lost, **recorded)
    run.files.unsaved = upgrade.receipts(run, version)
    return run


def parse_state(stored: dict[str, Any], root: Location) -> tuple[int, dict[str, Any]]:
    """Return the format version that it had, and the fields of `Run` that it gives."""
    if (version := stored["format_version"]) > FORMAT_VERSION:
        raise UsageError(f"{root} was made by a newer capfilt; upgrade to open it")
    state = upgrade.state(stored)
    try:
        settings = Settings.build(state["settings"])
    except UsageError as error:  # They were checked before they were recorded, so this is damage.
        raise ValueError(error) from None
    return version, {
        "settings": settings,
        "chosen": frozenset(state["chosen"]),
        "captions": state["captions"] and Pass(**state["captions"]),
        "scores": state["scores"] and Pass(**state["scores"]),
        "opinions": state["opinions"] and Pass(**state["opinions"]),
        "pictures": {name: Pass(**fields) for name, fields in state["pictures"].items()},
        "whole_samples": state["whole_samples"],
    }


def parse_shard(row: dict[str, Any]) -> Shard:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in row.items()}
    return Shard(**fields)


def write_run(run: Run) -> Run:
    """run.json comes last, so a new run or an upgrade counts only once it is whole.

    Returns the run without the entries of its folders, which would weigh on every worker.
    """
    files = run.files
    listings = {listing(shard): shard.entries for shard in run.shards if shard.entries}
    for name, data in files.unsaved.items():
        files.write(name, data)
    files.unsaved = {}
    for name, entries in listings.items():
        files.write_with_spare(name, as_json(entries))
    plan = [{k: v for k, v in vars(shard).items() if k != "entries"} for shard in run.shards]
    files.write_with_spare(PLAN, as_json(plan))
    state = {
        "format_version": FORMAT_VERSION,
        "settings": run.settings.recorded(),
        "chosen": sorted(run.chosen),
        "captions": run.captions and asdict(run.captions),
        "scores": run.scores and asdict(run.scores),
        "opinions": run.opinions and asdict(run.opinions),
        "pictures": {name: asdict(of) for name, of in run.pictures.items()},
        "whole_samples": run.whole_samples,
    }
    files.write_with_spare(STATE, as_json(state, indent=2))
    return replace(run, shards=[replace(shard, entries=()) for shard in run.shards], lost=())


def is_run(root: Location) -> bool:
    """A start that was killed before it recorded its settings is no run."""
    work = root / WORK
    has_state = (work / STATE).info() or (work / SPARE / STATE).info()
    return is_capfilts(work) if has_state else has_tables(work)


def is_capfilts(work: Location) -> bool:
    """Any one sign will do, since the others may be damaged, or not yet written."""
    return bool(
        (work / SPARE).names() & {STATE, PLAN, "claims.json"}
        or parsed(work / STATE, lambda state: (state["format_version"], state["settings"]))
        or parsed(work / PLAN, lambda plan: (plan[0]["layout"], plan[0]["version"]))
        or has_tables(work)
    )


def has_tables(work: Location) -> bool:
    passes = (work / "captions").names() | (work / "scores").names()
    return any(re.fullmatch("[0-9a-f]{16}", name) for name in passes)
