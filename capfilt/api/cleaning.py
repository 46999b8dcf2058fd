"""The stages of a cleaning run. A shard that fails raises nothing: the result names it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from typing import Any

from capfilt.api.models import split_models
from capfilt.errors import CapfiltError, UsageError
from capfilt.io.storage import Location, forget_listings
from capfilt.io.tables import iterate_rows, read_table
from capfilt.pipeline import inspect as inspecting
from capfilt.pipeline import select as selecting
from capfilt.pipeline import status as reporting
from capfilt.pipeline import verify as verifying
from capfilt.pipeline.annotate.gaps import (
    fill_gaps,
    preview_and_fill,
    select_and_fill,
    warn_of_gaps,
)
from capfilt.pipeline.annotate.passes import Models, check_models, prepare
from capfilt.pipeline.annotate.stage import add_image_passes, annotate, check_trusted
from capfilt.pipeline.copies.testsets import describe_test_sets
from capfilt.pipeline.export import stage as exporting
from capfilt.pipeline.export.index import write_indexes
from capfilt.pipeline.export.part import export_part
from capfilt.pipeline.export.replacing import require_inputs
from capfilt.pipeline.export.stage import check_formats
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.inspect import Inspection
from capfilt.pipeline.plan import first_of_run, plan_inputs, plan_trusted
from capfilt.pipeline.status import Status
from capfilt.pipeline.stored_scores import (
    require_named_fields,
    require_named_scores,
    warn_of_unseen_fields,
)
from capfilt.pipeline.summary import Summary, summarize
from capfilt.pipeline.trial import check_trial, cut_plan
from capfilt.pipeline.verify import Verification
from capfilt.progress import SILENT, Progress
from capfilt.readers.paths import Inputs, refuse_results
from capfilt.reporting.page import write_report
from capfilt.settings.group import PathLike
from capfilt.settings.recipes import read_recipe
from capfilt.settings.run import Settings
from capfilt.store.corrections import read_corrections
from capfilt.store.opening import locked
from capfilt.store.ownership import REPORT_FILE, SUMMARY_FILE, TOP
from capfilt.store.state import RunDir


def run(
    inputs: Inputs,
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    prune: bool = False,
    limit: int | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Summary:
    """All stages. Captioning and scoring share one pass over the images.

    A `part` stops after scoring, and its summary is of its own shards. A `limit` makes the run a
    trial of the first samples, whose summary has an estimate for the whole job.
    """
    refuse_results(inputs, Location.of(run_dir))
    options, given = split_models(options)
    with _open(run_dir, config, options, create=True) as current:
        if limit is not None:
            check_trial(current, limit)
        plan_inputs(current, inputs, prune)
        if limit is not None:
            cut_plan(current, limit)
        check_formats(current)
        current.ledger.require_free(TOP, [SUMMARY_FILE, REPORT_FILE])
        read_corrections(current.root)  # A bad line is refused before the models' hours.
        describe_test_sets(current, progress)
        models = prepare(current, caption=True, score=True, given=given)
        warn_of_unseen_fields(current, current.score_names)
        annotate(current, models, progress)
        if part := current.settings.sharing.part:
            summary = summarize(current, preview_and_fill(current, models, progress))
            return replace(summary, settings=summary.settings | {"part": part})
        require_named_scores(current)
        return _conclude(
            current, run_dir, progress, export=True, report=True, prune=prune, models=models
        )


def plan(
    inputs: Inputs,
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    prune: bool = False,
    **options: Any,
) -> Status:
    """List the shards, and record the settings for the later stages."""
    refuse_results(inputs, Location.of(run_dir))
    options, given = split_models(options)
    with _open_whole(run_dir, config, options, create=True) as current:
        plan_inputs(current, inputs, prune)
        check_models(current, given)
        if _is_scored_as_asked(current):
            require_named_fields(current)
        check_formats(current)
        describe_test_sets(current, SILENT)
        current.save()
        return reporting.status(current)


def caption(
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Status:
    """Write the synthetic captions that are lacking. To tell which are needed, it may score too."""
    options, given = split_models(options)
    with _open(run_dir, config, options) as current:
        models = prepare(current, caption=True, score=current.settings.spares_captions, given=given)
        annotate(current, models, progress)
        fill_gaps(current, models, progress)
        return reporting.status(current)


def score(
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Status:
    """Score the web texts, and the synthetic captions if there are any."""
    options, given = split_models(options)
    with _open(run_dir, config, options) as current:
        models = prepare(current, caption=False, score=True, given=given)
        annotate(current, models, progress)
        fill_gaps(current, models, progress)
        check_trusted(current, progress)
        return reporting.status(current)


def select(
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Summary:
    """Decide what to keep, from what is stored. A rule that needs a new image pass adds it."""
    with _open_whole(run_dir, config, options) as current:
        _require_scores(current)
        describe_test_sets(current, progress)
        current.save()
        return _conclude(current, run_dir, progress)


def export(
    run_dir: PathLike,
    *,
    config: PathLike | None = None,
    prune: bool = False,
    progress: Progress = SILENT,
    **options: Any,
) -> Summary:
    """Write what is kept, after selecting wherever that is still to do.

    A `part` only stages its share of the output, which the next whole export puts in place.
    """
    # A recipe's part is for the models.
    with _open(run_dir, config, {"part": "", **options}) as current:
        _require_scores(current)
        plan_trusted(current, prune)
        check_formats(current)
        if current.settings.sharing.part:
            return export_part(current, progress)
        if not prune:
            require_inputs(current)
        describe_test_sets(current, progress)
        current.save()
        return _conclude(current, run_dir, progress, export=True, prune=prune)


def report(run_dir: PathLike, *, progress: Progress = SILENT) -> Summary:
    """Write RUN/report.html, after selecting wherever that is still to do."""
    with _open_whole(run_dir, None, {}) as current:
        _require_scores(current)
        describe_test_sets(current, progress)
        return _conclude(current, run_dir, progress, report=True)


def status(run_dir: PathLike) -> Status:
    """Done, pending and failed shards, with the rate and the time left."""
    return reporting.status(RunDir.existing(Location.of(run_dir)))


def verify(run_dir: PathLike, *, progress: Progress = SILENT) -> Verification:
    """Check every output against its receipt and the decisions. Nothing is changed."""
    return verifying.verify(RunDir.existing(Location.of(run_dir)), progress)


def decisions(run_dir: PathLike) -> Iterator[dict[str, Any]]:
    """The rows of RUN/decisions, in order."""
    current = RunDir.existing(Location.of(run_dir))
    for selected in selecting.selected(current):
        yield from iterate_rows(read_table(selected.decisions(current))[0])


def inspect(inputs: Inputs, *, config: PathLike | None = None, **options: Any) -> Inspection:
    """What would be read: layouts, fields, the first samples, and problems."""
    forget_listings()
    settings = Settings.build(read_recipe(config), options)
    return inspecting.inspect(inputs, settings.reading)


def _open(
    run_dir: PathLike, config: PathLike | None, options: Mapping[str, Any], create: bool = False
) -> AbstractContextManager[RunDir]:
    return locked(Location.of(run_dir), create, read_recipe(config), options)


def _open_whole(
    run_dir: PathLike, config: PathLike | None, options: Mapping[str, Any], create: bool = False
) -> AbstractContextManager[RunDir]:
    """For the steps that have no parts, whatever a recipe says."""
    return _open(run_dir, config, {**options, "part": ""}, create)


def _is_scored_as_asked(current: RunDir) -> bool:
    """Then no later pass will add a score."""
    models = ("captioner", "filter")
    is_same = all(current.applied_settings[m] == current.settings.flat()[m] for m in models)
    return is_same and len(current.scored()) == len(current.shards)


def _require_scores(current: RunDir) -> None:
    if current.scores is None:
        raise UsageError(f"{current.root} has no current scores; run `capfilt score` first")
    require_named_scores(current)


def _conclude(
    current: RunDir,
    name: PathLike,
    progress: Progress,
    export: bool = False,
    report: bool = False,
    prune: bool = False,
    models: Models | None = None,
) -> Summary:
    """With `models`, they make what the selection lacks. A report that is there is kept current."""
    current.ledger.require_free(TOP, [SUMMARY_FILE, *([REPORT_FILE] if report else [])])
    check_trusted(current, progress)
    if models:
        selection = select_and_fill(current, models, progress)
    else:
        add_image_passes(current, progress)
        selection = selecting.select(current, progress)
    warn_of_gaps(selection)
    if export:
        output = exporting.export(current, selection, progress, prune)
    else:
        output = Survey(current, selection)
    written = output.pairs_written if export or output.is_current else 0
    summary = summarize(current, selection, written, output.pairs_outdated)
    summary.save(current)
    if export:
        write_indexes(current, output, summary)
    if report or REPORT_FILE in current.ledger.own_files(TOP, current.root.names()):
        write_report(current, os.fspath(name), selection, summary, progress)
    if summary.complete and not summary.texts_read:
        samples = islice(first_of_run(current), 100)
        fields = ", ".join(dict.fromkeys(name for sample in samples for name in sample.fields))
        reasons = ", ".join(
            f"{count} {reason}" for reason, count in summary.samples_dropped.items()
        )
        raise CapfiltError(
            f"no sample was usable ({reasons or 'there are none'}). The fields found are: "
            f"{fields or 'none'}; --image-field and --text-field say which to read"
        )
    return summary
