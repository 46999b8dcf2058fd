"""`export --part`: stages some of the output shards. The next whole export puts them in place."""

from dataclasses import replace

from capfilt.errors import UsageError
from capfilt.pipeline.correcting import is_corrected
from capfilt.pipeline.export.packing import Pack
from capfilt.pipeline.export.sharing import in_jobs, write_packs
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.export.writing import Failure
from capfilt.pipeline.select import Selected, selected
from capfilt.pipeline.summary import Summary, summarize
from capfilt.progress import Progress
from capfilt.store.claims import as_export_part
from capfilt.store.corrections import read_corrections
from capfilt.store.staging import Staging
from capfilt.store.state import RunDir
from capfilt.writers.registry import WRITERS


def export_part(run: RunDir, progress: Progress) -> Summary:
    """The summary is of the inputs that this part's output shards are made from."""
    corrections = read_corrections(run.root)
    selection = [own for own in selected(run) if is_corrected(own.receipt, corrections)]
    require_decisions(run, selection)
    require_no_swap(run)
    with as_export_part(run):
        survey = Survey(run, selection)
        index, parts = run.settings.sharing.share
        # Of all packs, not of the pending ones: the shares must not depend on who starts first.
        packs = [pack for job in in_jobs(survey.packs, parts)[index::parts] for pack in job]
        stems = {stem for pack in packs for stem in pack.inputs}
        own = [one for one in selection if one.shard.stem in stems]
        run.shards = [one.shard for one in own]
        run.clear_failures("export", run.shards)
        summary = summarize(run, own, stage(run, survey, packs, progress))
    return replace(summary, settings=summary.settings | {"part": run.settings.sharing.part})


def stage(run: RunDir, survey: Survey, packs: list[Pack], progress: Progress) -> int:
    """Returns how many pairs of these packs are now staged, or in the output already."""
    ids = [pack.id for pack in packs]
    staged = {f: Staging(own.results, run.work).staged for f, own in survey.outputs.items()}
    whole = {f: survey.outputs[f].done | own.look().whole(ids) for f, own in staged.items()}
    formats = {id: [format for format in whole if id not in whole[format]] for id in ids}
    first, written = next(iter(whole)), {id for id in ids if not formats[id]}

    def note(pack: Pack, failure: Failure | None) -> None:
        # A changed input stays scored for now, or later parts would plan other packs.
        run.record_failure("export", *failure) if failure else written.add(pack.id)

    write_packs(run, survey.slots, [p for p in packs if formats[p.id]], formats, progress, note)
    receipts = (whole[first].get(id) or staged[first].receipt(id) for id in written)
    return sum(receipt["pairs"] for receipt in receipts if receipt)


def require_decisions(run: RunDir, selection: list[Selected]) -> None:
    due = {shard for shard, _ in run.scored()} | {shard for shard in run.shards if shard.trusted}
    failed = run.failures()
    corrections = read_corrections(run.root)
    selection = [own for own in selection if is_corrected(own.receipt, corrections)]
    if undecided := {s for s in due - {one.shard for one in selection} if s.name not in failed}:
        raise UsageError(
            f"{len(undecided)} shards have no current decisions, and a part makes none; run "
            "`capfilt select` first, after giving any new --human or --format to `capfilt plan`"
        )


def require_no_swap(run: RunDir) -> None:
    """Its staged files may be the only copy of their pairs, and a part could write over them."""
    if any(Staging(run.output(format), run.work).is_mid_swap for format in WRITERS):
        raise UsageError(
            "an export was stopped as it moved files into place; run it again without --part"
        )
