"""`export --part`: stages some of the output shards. The next whole export puts them in place."""

from capfilt.errors import UsageError
from capfilt.pipeline.export.dispatch import in_jobs, write_packs
from capfilt.pipeline.export.packs import Pack
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.export.worker import Failure
from capfilt.progress import Progress
from capfilt.store.corrections import read_corrections
from capfilt.store.decisions import Selected, selected
from capfilt.store.run import Run
from capfilt.store.staging import Staging
from capfilt.writers.registry import WRITERS


def selection_for_parts(run: Run) -> list[Selected]:
    """Return the stored selection, or refuse if parts can't work from it."""
    corrections, failed = read_corrections(run.root), run.failed
    selection = [one for one in selected(run) if one.is_corrected(corrections)]
    due = {shard for shard, _ in run.scored()} | {shard for shard in run.shards if shard.trusted}
    if undecided := {s for s in due - {one.shard for one in selection} if s.name not in failed}:
        raise UsageError(
            f"{len(undecided)} shards have no current decisions, and a part makes none; run "
            "`capfilt select` first, after giving any new --human or --format to `capfilt plan`"
        )
    # A swap's staged files may be the only copy of their pairs, and a part could write over them.
    if any(Staging(run, format).is_mid_swap for format in WRITERS):
        raise UsageError(
            "an export was stopped as it moved files into place; run it again without --part"
        )
    return selection


def export_part(
    run: Run, selection: list[Selected], progress: Progress
) -> tuple[list[Selected], int]:
    """Return the input shards behind this part's share, and how many of its pairs are now staged
    or in the output already."""
    survey, (index, parts) = Survey(run, selection), run.settings.sharing.share
    # Of all packs, not of the pending ones: the shares must not depend on who starts first.
    packs = [pack for job in in_jobs(survey.packs, parts)[index::parts] for pack in job]
    stems = {stem for pack in packs for stem in pack.inputs}
    share = [one for one in selection if one.shard.stem in stems]
    run.failures.clear("export", [one.shard for one in share])
    staged = {format: Staging(run, format).staged for format in survey.formats}
    contents = {format: folder.look() for format, folder in staged.items()}
    formats = {p.id: [f for f in survey.lacking(p) if not contents[f].whole(p.id)] for p in packs}
    written = {pack.id for pack in packs if not formats[pack.id]}

    def note(pack: Pack, failure: Failure | None) -> None:
        # A changed input stays scored for now, or later parts would plan other packs.
        run.failures.record("export", *failure) if failure else written.add(pack.id)

    write_packs(survey, [pack for pack in packs if formats[pack.id]], formats, progress, note)
    first = survey.formats[0]
    receipts = (survey.outputs[first].done.get(id) or staged[first].receipt(id) for id in written)
    return share, sum(receipt.pairs for receipt in receipts if receipt)
