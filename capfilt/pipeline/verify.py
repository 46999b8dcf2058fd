"""`verify`: reads all that a run has stored, and says what is not as it should be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from capfilt.io.damage import parsed
from capfilt.pipeline.correcting import is_corrected
from capfilt.pipeline.export.readback import matches_decisions
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.select import Selected, wanted
from capfilt.progress import Progress
from capfilt.settings.exporting import Format
from capfilt.store.checks import damaged
from capfilt.store.corrections import CORRECTIONS, read_corrections
from capfilt.store.ownership import REPORT_FILE, SUMMARY_FILE
from capfilt.store.receipts import Contents, file_checksum
from capfilt.store.recorded import PLAN, STATE
from capfilt.store.state import RunDir
from capfilt.store.statefiles import SPARE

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


def verify(run: RunDir, progress: Progress) -> Verification:
    """It changes nothing, and reads no input."""
    decisions, shards = run.decisions.look("bytes"), wanted(run)
    selection = [Selected(*shards[id], own) for id, own in decisions.whole(shards).items()]
    survey = Survey(run, selection, "bytes")
    # A format that is no longer asked for has only its receipts to answer to.
    others = [run.output(f).look("bytes") for f in get_args(Format) if f not in survey.outputs]
    outputs = [*(output.contents for output in survey.outputs.values()), *others]
    problems = [
        *((file, "is damaged or missing") for file in sorted(run.files.damaged, key=str)),
        *damaged_records(run),
        *damaged_tables(run),
        *(problem for contents in (decisions, *outputs) for problem in against_receipts(contents)),
        *undecided(run, selection),
        *uncorrected(run, selection),
        *against_decisions(run, survey, progress),
    ]
    return Verification(
        sum(len(contents.listed) for contents in outputs),
        survey.pairs_written,
        {str(subject): fault for subject, fault in problems},
    )


def damaged_records(run: RunDir) -> Iterator[Problem]:
    for file in (run.root / SUMMARY_FILE, run.work / SPARE / STATE, run.work / SPARE / PLAN):
        if file.info() and not parsed(file, len):
            yield file, "is damaged"
    page, written = run.root / REPORT_FILE, parsed(run.work / "reported.json", list)
    # Format version 2 noted a string, and no checksum.
    if written and len(written) == 2 and page.info() and file_checksum(page) != written[1]:
        yield page, "is not as it was written"


def damaged_tables(run: RunDir) -> Iterator[Problem]:
    for of in (*run.passes, run.human):
        for table in damaged([run.table(of, shard) for shard in run.having(of, run.shards)]):
            yield table, "is damaged"


def against_receipts(contents: Contents) -> Iterator[Problem]:
    for files in contents.damage.values():
        for file in files:
            yield file, "is not as it was written" if file.info() else "is missing"


def undecided(run: RunDir, selection: list[Selected]) -> Iterator[Problem]:
    decided, failed = {selected.shard.name for selected in selection}, run.failures()
    for name in (shard.name for shard in run.shards):
        if name in failed:
            yield name, f"failed: {failed[name]}"
        elif name not in decided:
            yield name, "has no current decisions"


def uncorrected(run: RunDir, selection: list[Selected]) -> Iterator[Problem]:
    corrections = read_corrections(run.root)
    if not all(is_corrected(selected.receipt, corrections) for selected in selection):
        yield run.root / CORRECTIONS, "has changed since the last selection"


def against_decisions(run: RunDir, survey: Survey, progress: Progress) -> Iterator[Problem]:
    if survey.packs:
        progress.start("verifying", len(survey.packs) * len(survey.outputs))
    for format, output in survey.outputs.items():
        folder, damage = output.results.folder, output.contents.damage
        for pack in survey.packs:
            receipt = output.done.get(pack.id)
            if receipt and not matches_decisions(run, pack, format, receipt):
                yield folder / pack.name, "does not hold what the decisions keep"
            progress.advance(1, pack.samples)
        for name in output.strays:
            yield folder / name, "has no receipt"
        lacking = [p for p in survey.packs if p.id not in output.pieces and p.id not in damage]
        outdated = output.pieces.keys() - {pack.id for pack in survey.packs}
        if lacking or outdated:
            counts = f"{len(lacking)} shards are to be written, and {len(outdated)} are out of date"
            yield folder, f"is not of the current selection: {counts}"
        elif not output.has_index:
            yield folder, "has no current card and lists"
