"""Refuses an export that could not end well, before anything is changed."""

from capfilt.errors import UsageError
from capfilt.io.storage import Location, for_each
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.first_samples import first_samples
from capfilt.settings.layout import DECISIONS, REPORT_FILE, SUMMARY_FILE
from capfilt.store.claims import TOP, Claims, in_the_way
from capfilt.store.decisions import decisions_file, selected
from capfilt.store.outputs import INDEX, OutputFolder, having
from capfilt.store.run import Run
from capfilt.writers import datacomp
from capfilt.writers.base import CARD
from capfilt.writers.registry import WRITERS


def require_room(run: Run, with_report: bool) -> None:
    """Refuse if a file of the user's has a name that is known to be needed."""
    require_room_for_summary(run, with_report)
    claims = Claims(run)
    for format in run.settings.exporting.format:
        writer, store = WRITERS[format], OutputFolder.of(run, format)
        index = store.receipt(INDEX)
        claims.require_free(
            format, {*writer.index_files, CARD}.difference(index.files if index else ())
        )
        stems = {stem for shard in run.shards for stem in writer.stems(shard.stem, ())}
        stems -= claims[format] | {id.partition("-")[0] for id in store.ids()}
        if taken := stems and having(store.folder.names(), stems, writer.suffixes):
            raise in_the_way(store.folder / min(taken))


def require_room_for_summary(run: Run, with_report: bool) -> None:
    """The same for a command that writes no format."""
    claims = Claims(run)
    claims.require_free(TOP, [SUMMARY_FILE, *([REPORT_FILE] if with_report else [])])
    claims.require_free(DECISIONS, [decisions_file(run, shard).name for shard in run.shards])


def require_uids(run: Run) -> None:
    if "datacomp" in run.settings.exporting.format:
        sample = next((sample for sample in first_samples(run) if not sample.problem), None)
        if sample and not datacomp.uid(sample):
            raise UsageError(
                "--format datacomp needs a uid of 32 hex digits in each sample; "
                f"the fields found are {', '.join(sample.fields)}"
            )


def require_inputs(run: Run) -> None:
    """Refuse if an input is gone whose output may have to be replaced."""
    stems = {stem for _, old in Survey(run, selected(run)).old for stem in old.inputs}
    shards = [run.with_entries(shard) for shard in run.shards if shard.stem in stems]
    sources = [Location(url) for url in sorted({url for s in shards for url in s.image_files})]
    for source, info in zip(sources, for_each(Location.info, sources), strict=True):
        if not info:
            raise UsageError(
                f"the input {source} is gone, so the output stays as it is; restore it, give "
                "`capfilt run` its new place, or give up its results with `capfilt run --prune`"
            )
