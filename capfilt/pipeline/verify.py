"""`verify`: reads all that a run has stored, and says what is not as it should be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from capfilt.errors import ShardError
from capfilt.io.damage import UNREADABLE, parsed
from capfilt.io.tables import damaged_among
from capfilt.pipeline.export.index import as_written
from capfilt.pipeline.export.packs import Pack
from capfilt.pipeline.export.samples import planned_samples
from capfilt.pipeline.export.survey import Survey, unasked_surveys
from capfilt.progress import Progress
from capfilt.settings.exporting import Format
from capfilt.settings.layout import PLAN, REPORT_FILE, STATE, SUMMARY_FILE
from capfilt.store.corrections import CORRECTIONS, read_corrections
from capfilt.store.decisions import RECEIPTS, Selected, StoredDecisions
from capfilt.store.run import Run
from capfilt.store.stamps import file_checksum
from capfilt.store.work_files import SPARE
from capfilt.writers.base import split_folder
from capfilt.writers.registry import WRITERS

# A file, a folder or an input shard's name, and what is wrong with it.
Problem = tuple[object, str]


@dataclass(frozen=True)
class Verification:
    files: int
    """How many files of output were checked."""
    pairs: int
    """How many of the kept pairs are in every format."""
    problems: dict[str, str]
    """A file, a folder or an input shard -> what is wrong with it."""

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(run: Run, progress: Progress) -> Verification:
    """It changes nothing, and reads no input."""
    decisions = StoredDecisions(run, "bytes")
    selection = list(decisions.current.values())
    surveys = [Survey(run, selection, "bytes"), *unasked_surveys(run, selection, "bytes")]
    problems = [*in_work_files(run), *in_decisions(run, decisions, selection)]
    if packs := sum(len(survey.packs) * len(survey.formats) for survey in surveys):
        progress.start("verifying", packs)
    for survey in surveys:
        for format in survey.formats:
            problems += in_output(survey, format, progress)
    return Verification(
        sum(len(output.contents.listed) for s in surveys for output in s.outputs.values()),
        surveys[0].pairs_written,
        {str(subject): fault for subject, fault in problems},
    )


def in_work_files(run: Run) -> Iterator[Problem]:
    for file in sorted(run.files.damaged, key=str):
        yield file, "is damaged or missing"
    for file in (run.root / SUMMARY_FILE, run.work / SPARE / STATE, run.work / SPARE / PLAN):
        if file.info() and not parsed(file, len):
            yield file, "is damaged"
    page, written = run.root / REPORT_FILE, parsed(run.work / "reported.json", list)
    if written and len(written) == 2 and page.info() and file_checksum(page) != written[1]:
        yield page, "is not as it was written"
    for of in (*run.passes, run.human):
        for table in damaged_among([run.table(of, shard) for shard in run.having(of, run.shards)]):
            yield table, "is damaged"


def in_decisions(run: Run, stored: StoredDecisions, selection: list[Selected]) -> Iterator[Problem]:
    if stored.are_receipts_damaged:
        yield run.work / RECEIPTS, "is damaged"
    for file in stored.damaged:
        yield file, "is not as it was written" if file.info() else "is missing"
    failed = run.failed
    for shard in run.shards:
        if shard.name in failed:
            yield shard.name, f"failed: {failed[shard.name]}"
        elif shard not in stored.current:
            yield shard.name, "has no current decisions"
    corrections = read_corrections(run.root)
    if not all(selected.is_corrected(corrections) for selected in selection):
        yield run.root / CORRECTIONS, "has changed since the last selection"


def in_output(survey: Survey, format: Format, progress: Progress) -> Iterator[Problem]:
    output = survey.outputs[format]
    folder, contents = output.store.folder, output.contents
    for receipt in contents.unreadable:
        yield receipt, "is damaged"
    for name in (name for names in contents.changed.values() for name in names):
        yield (
            folder / name,
            "is not as it was written" if name in contents.present else "is missing",
        )
    for name in output.strays:
        yield folder / name, "has no receipt"
    for pack in survey.packs:
        if pack.id in output.done and not holds_what_is_kept(survey, format, pack):
            yield (
                split_folder(folder, pack.split) / pack.name,
                "does not hold what the decisions keep",
            )
        progress.advance(1, pack.samples)
    wanted = {pack.id for pack in survey.packs}
    of_selection = {id for id in wanted & output.shards.keys() if not output.shards[id].is_outdated}
    lacking, outdated = len(wanted - of_selection), len(output.shards.keys() - of_selection)
    if lacking or outdated:
        counts = f"{lacking} shards are to be written, and {outdated} are out of date"
        if format not in survey.run.settings.exporting.format:
            counts += f"; give --format {format} again, or delete it"
        yield folder, f"is not of the current selection: {counts}"
    elif not output.has_index:
        yield folder, "has no current card and lists"


def holds_what_is_kept(survey: Survey, format: Format, pack: Pack) -> bool:
    """Read an output shard as a trainer would, and compare that with the decisions."""
    output = survey.outputs[format]
    folder = split_folder(output.store.folder, pack.split)
    writer = WRITERS[format](folder, survey.options, survey.slots)
    written = replace(as_written(output.done[pack.id]), rows=output.store.rows(pack.id))
    try:
        found = list(writer.read_back(written))
    except (ShardError, *UNREADABLE):
        return False
    samples = planned_samples(survey.run, pack, survey.options)
    return found == [pair for sample in samples for pair in writer.pairs_of(sample)]
