"""Resolves the settings into exact models and fingerprints, without loading a model."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from capfilt.backends.base import CaptionerSpec, DescriberSpec, Identity, ScorerSpec
from capfilt.backends.blip.specs import with_blip_defaults
from capfilt.backends.candidates import can_draw, drawing, shortlisting, usual_candidates
from capfilt.backends.ensemble.recipe import is_ensemble
from capfilt.backends.instructed import InstructedSpec
from capfilt.backends.resolve import NOTHING, Given, Resolver
from capfilt.errors import describe
from capfilt.io.hub import HubUnreachable
from capfilt.pipeline.annotate.describing import define_pictures, find_describers
from capfilt.pipeline.annotate.precision import in_settled_precision
from capfilt.pipeline.plan import first_of_run
from capfilt.pipeline.stored_scores import warn_of_unseen_fields
from capfilt.pipeline.tags import settle_tags
from capfilt.records import WEB, fingerprint
from capfilt.settings.captioning import DEFAULT_CAPTIONER
from capfilt.settings.pictures import EMBEDDINGS
from capfilt.settings.reading import ReadSettings
from capfilt.settings.run import Settings
from capfilt.settings.scoring import BUILTIN, ENSEMBLE, EXTRA_SCORES
from capfilt.settings.selecting import SelectSettings
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class Models:
    captioner: CaptionerSpec | None = None
    scorer: ScorerSpec | None = None
    are_loaded: bool = False
    """Whether the calling program holds one of them in memory."""
    describers: dict[str, DescriberSpec] = field(default_factory=dict)


def find_models(run: RunDir, *, caption: bool, score: bool, given: Given = NOTHING) -> Models:
    """Checks them against the settings and the input. No weights are fetched."""
    if score:  # The rules may name scores that nobody has asked for.
        wanted = {*run.settings.scoring.extra_score, *run.settings.selecting.scores}
        run.settings = run.settings.changed(extra_score=[n for n in EXTRA_SCORES if n in wanted])
    resolver = Resolver(run.settings, given, run.models)
    captioner = None
    if caption and run.settings.captioning.num_captions:
        captioner = resolver.captioner()
        usual = usual_candidates(captioner) if is_ensemble(run.settings.scoring.filter) else 1
        captioner = drawing(captioner, run.settings.drawing.candidates or usual)
    scorer = resolver.scorer(captioner) if score else None
    if captioner:
        captioner.check_input(first_of_run(run))
    if scorer:
        settle_tags(run, [*stored_scores(Models(captioner, scorer)), *run.score_names])
    return Models(captioner, scorer, given != NOTHING, find_describers(run.settings, scorer))


def with_stored_candidates(run: RunDir, models: Models, given: Given) -> Models:
    """A change of filter alone never costs a run its captions, however many were drawn."""
    if not (run.captions and models.captioner) or run.settings.drawing.candidates:
        return models
    asked = Resolver(run.settings, given, run.models).captioner()
    count = run.captions.settings.get("candidates") or 1
    if count > usual_candidates(asked):
        return models
    as_stored = drawing(asked, count)
    is_same = define(run, as_stored).fingerprint == run.captions.fingerprint
    return replace(models, captioner=as_stored) if is_same else models


def with_shortlist(run: RunDir, scorer: ScorerSpec) -> ScorerSpec:
    """A run that has begun to score every candidate goes on so, and keeps what it has."""
    if (sparing := shortlisting(scorer, run.captions_wanted)) == scorer:
        return scorer
    in_full = define(run, scorer).fingerprint
    is_current = run.scores and run.scores.fingerprint == in_full
    return scorer if is_current or (run.work / "scores" / in_full).names() else sparing


def check_models(run: RunDir, given: Given) -> None:
    """For `plan`, which works offline. The default models need no look at the hub."""
    if run.settings.scoring.filter in (BUILTIN, ENSEMBLE):
        settle_tags(run, run.score_names)
    settings, stored = run.settings, list[str]()
    if settings.captioning.captioner == DEFAULT_CAPTIONER and not settings.captioning.caption_field:
        with_blip_defaults(settings.captioning)
        caption = False
    else:
        caption = True
    needs_embeddings = settings.scoring.filter == BUILTIN and EMBEDDINGS in settings.image_passes
    try:
        models = find_models(
            run,
            caption=caption,
            score=settings.scoring.filter not in (BUILTIN, ENSEMBLE) or needs_embeddings,
            given=given,
        )
        stored = stored_scores(models)
    except HubUnreachable as error:
        log.warning("the models were not checked: %s", describe(error))
    run.settings = settings.changed(tag=run.settings.selecting.tagging.tag)
    warn_of_unseen_fields(run, stored)


def stored_scores(models: Models) -> list[str]:
    return [name for spec in (models.captioner, models.scorer) if spec for name in spec.columns]


def prepare(run: RunDir, *, caption: bool, score: bool, given: Given = NOTHING) -> Models:
    """Find the models, and point the run at the passes that they and its settings make."""
    models = in_settled_precision(run, lambda: define_passes(run, caption, score, given))
    warn_of_idle_settings(run.settings, models)
    return models


def define_passes(run: RunDir, caption: bool, score: bool, given: Given) -> Models:
    models = find_models(run, caption=caption, score=score, given=given)
    models = with_stored_candidates(run, models, given)
    earlier = run.captions and run.captions.fingerprint
    if not run.settings.captioning.num_captions:
        run.captions = None
    elif captioner := models.captioner:
        run.settings = run.settings.changed(captioner=captioner.name)
        run.captions = define(run, captioner)
    if earlier != (run.captions and run.captions.fingerprint):
        run.scores = None
    if scorer := models.scorer:
        warn_of_unasked_candidates(run)
        run.settings = run.settings.changed(filter=scorer.name)
        scorer = with_shortlist(run, scorer)
        models, run.scores = replace(models, scorer=scorer), define(run, scorer)
        run.pictures = {}  # The embeddings were the earlier filter's.
    run.pictures |= define_pictures(models.describers, run.settings.to(ReadSettings))
    return models


def define(run: RunDir, spec: CaptionerSpec | ScorerSpec) -> Pass:
    kind: Literal["captions", "scores"]
    if isinstance(spec, CaptionerSpec):
        asked = {"captioner": spec.name, "num_captions": run.settings.captioning.num_captions}
        own = spec.decoding.flat() | spec.settings.drawing.flat() | asked
        kind, scripts = "captions", None
    else:
        kind, own, scripts = "scores", run.settings.scoring.flat(), spec.scripts
    identity = spec.identify()
    found, ignored = stored_fingerprint(run, kind, identity, own)
    reading = run.settings.to(ReadSettings).flat()
    settings = spec.settings.running.recorded() | own | ignored | reading
    return Pass(kind, found, settings, identity.models, spec.columns, scripts)


def stored_fingerprint(
    run: RunDir, kind: str, identity: Identity, settings: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The pass's fingerprint, and the values of any ignored settings that went into it.

    Format version 2 counted settings that a pass ignores, so the results may be stored under those
    that the run had then, or those that are given now.
    """
    current = run.captions if kind == "captions" else run.scores
    upstream = run.captions.fingerprint if kind == "scores" and run.captions else None
    for values in (current.settings if current else {}, settings):
        ignored = {name: values[name] for name in identity.ignored if name in values}
        earlier = fingerprint(identity.weights, identity.settings | ignored, upstream)
        canonical = fingerprint(identity.weights, identity.settings, upstream)
        if earlier != canonical and (run.work / kind / earlier).names():
            return earlier, ignored
    return canonical, {}


def warn_of_unasked_candidates(run: RunDir) -> None:
    """`caption` has no `--filter`, so it draws for the ensemble unless `plan` named another."""
    is_asked = run.settings.drawing.candidates or is_ensemble(run.settings.scoring.filter)
    if run.captions_wanted and not is_asked and not run.scores:
        log.warning(
            "this filter will choose among candidates that were drawn for the ensemble; "
            "for one caption an image, caption again with --candidates 1"
        )


def warn_of_idle_settings(settings: Settings, models: Models) -> None:
    captioning, rules = settings.captioning, settings.selecting
    has_lengths = captioning.min_length is not None or captioning.max_length
    if isinstance(models.captioner, InstructedSpec) and has_lengths:
        log.warning("--min-length and --max-length are BLIP's; this captioner has --max-new-tokens")
    if (
        models.captioner
        and not can_draw(models.captioner)
        and (settings.drawing.candidates or 1) > 1
    ):
        log.warning(
            "--candidates has no effect on captions from a field or from your own captioner"
        )
    if models.captioner and settings.sparing.caption_when == "needed" and rules.wants_every_caption:
        log.warning(
            "these rules may use any image's caption, so --caption-when needed saves nothing; "
            "it does with --policy web-else-synthetic and a threshold"
        )
    at_default = rules.threshold_for(WEB) == SelectSettings.threshold
    if models.scorer and at_default and not models.scorer.is_calibrated:
        log.warning(
            "%s has no known calibration, so the threshold of 0.5 is a guess; "
            "`capfilt calibrate INPUT -o RUN` finds one for your data, and keeps it for the run",
            models.scorer.name,
        )
