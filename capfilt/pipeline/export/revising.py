"""Finds the output that is of the present selection, but that capfilt would now write otherwise,
such as a picture with its GPS position."""

import logging
from dataclasses import replace

from capfilt.pipeline.export.dispatch import write_packs
from capfilt.pipeline.export.packs import Pack
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.export.worker import Failure
from capfilt.progress import Progress
from capfilt.settings.exporting import Format
from capfilt.store.outputs import REVISION, OutputFolder, Receipt
from capfilt.store.staging import Staging, remove
from capfilt.writers.registry import WRITERS

log = logging.getLogger("capfilt")


def revise(survey: Survey, progress: Progress) -> None:
    """Stage each output shard of an earlier revision. If it comes out the same, its files stay
    untouched. If not, it becomes outdated, and the export puts the staged one in its place."""
    earlier: dict[str, list[Format]] = {}
    for format, output in survey.outputs.items():
        for id, receipt in output.done.items():
            if receipt.revision < REVISION and WRITERS[format].needs_images:
                earlier.setdefault(id, []).append(format)

    def compare(pack: Pack, failure: Failure | None) -> None:
        if failure:
            log.warning(
                "the output of %s is an earlier capfilt's and may hold GPS positions, but it can't "
                "be written again (%s); restore that input, and export",
                *(failure.shard.name, failure.error),
            )
            return
        for format in earlier[pack.id]:
            output, staged = survey.outputs[format], Staging(survey.run, format).staged
            old, new = output.done[pack.id], staged.receipt(pack.id)
            if new and contents(staged, new) == contents(output.store, old):
                output.store.record(replace(old, revision=REVISION))
                staged.forget([pack.id])
                remove(staged.folder, new.files)
            else:
                output.store.record(replace(old, is_outdated=True))

    if earlier:
        write_packs(
            survey, [p for p in survey.packs if p.id in earlier], earlier, progress, compare
        )
        survey.look("touched")


def contents(folder: OutputFolder, receipt: Receipt) -> object:
    return {name: stamp.checksum for name, stamp in receipt.files.items()}, folder.rows(receipt.id)
