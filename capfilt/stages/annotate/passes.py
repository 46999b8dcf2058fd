"""Resolves the settings into exact models and fingerprints, without loading a model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from capfilt.config import (
    EXTRA_SCORES,
    CaptionSettings,
    ExtraScore,
    ReadSettings,
    ScoringSettings,
    SettingsGroup,
)
from capfilt.errors import UsageError
from capfilt.io import hub
from capfilt.records import fingerprint
from capfilt.rundir.state import Pass, RunDir, portable


@dataclass(frozen=True)
class Checkpoints:
    captioner: hub.Checkpoint | None = None
    filter: hub.Checkpoint | None = None
    backbone: hub.Checkpoint | None = None
    """The captioner under an adapter filter."""
    reader: hub.Checkpoint | None = None
    """The captioner that gives the likelihood ratio beside a whole filter."""

    def here(self) -> "Checkpoints":
        """The same on this machine, which may be another than the one that found them."""
        found = (self.captioner, self.filter, self.backbone, self.reader)
        return Checkpoints(*(checkpoint and hub.find_again(checkpoint) for checkpoint in found))


def prepare(run: RunDir, *, caption: bool, score: bool) -> Checkpoints:
    """Find the models, and point the run at the passes that they and its settings make."""
    if run.settings.precision == "auto":
        from capfilt.stages.annotate.dispatch import workers_precision  # It imports torch.

        run.settings = replace(run.settings, precision=workers_precision(run.settings))
    captioner = filter = backbone = reader = None
    if score:  # The filter first: the captioner is a large download to make before an error.
        filter = hub.find_filter(run.settings.filter, pinned(run, "filter"))
        run.settings = replace(run.settings, filter=filter.name, extra_score=extras(run, filter))

    earlier = run.captions and run.captions.fingerprint
    if not run.settings.num_captions:
        run.captions = None
    elif caption:
        captioner = hub.find_captioner(run.settings.captioner, pinned(run, "captioner"))
        run.settings = replace(run.settings, captioner=captioner.name)
        models = {"captioner": captioner}
        if captioner.is_adapter:
            models["captioner_backbone"] = hub.find_backbone(captioner)
        run.captions = define(run, "captions", CaptionSettings, models, None)
    upstream = run.captions and run.captions.fingerprint
    if upstream != earlier:
        run.scores = None

    if filter:
        models = {"filter": filter}
        if filter.is_adapter:
            backbone = hub.find_backbone(filter, captioner or local_captioner(run))
            models["filter_backbone"] = backbone
        elif "likelihood" in run.settings.extra_score:
            reader = hub.find_backbone(
                captioner or hub.find_captioner(run.settings.captioner, pinned(run, "captioner"))
            )
            models = {"likelihood": reader} | models
        run.scores = define(run, "scores", ScoringSettings, models, upstream)
    return Checkpoints(captioner, filter, backbone, reader)


def extras(run: RunDir, filter: hub.Checkpoint) -> tuple[ExtraScore, ...]:
    """The scores that were asked for, and those that the rules need."""
    wanted = {*run.settings.extra_score, *run.settings.scores}
    if "itc" in wanted and filter.is_adapter:
        raise UsageError(f"{filter.name} has no itc score; give --filter a whole ITM model")
    return tuple(name for name in EXTRA_SCORES if name in wanted)


def pinned(run: RunDir, role: str) -> str | None:
    """A run stays on the revision that it started with, whatever the hub has since."""
    recorded = run.models.get(role, {})
    return recorded["revision"] if recorded.get("name") == getattr(run.settings, role) else None


def local_captioner(run: RunDir) -> hub.Checkpoint | None:
    """It may be a copy of the adapter's backbone, which saves a download."""
    name = run.settings.captioner
    return hub.find_captioner(name) if Path(name).is_dir() else None


def define(
    run: RunDir,
    kind: Literal["captions", "scores"],
    group: type[SettingsGroup],
    models: dict[str, hub.Checkpoint],
    upstream: object,
) -> Pass:
    settings = portable(run.settings.values_of(group))
    if not settings.get("extra_score"):  # So that scores from before there were any stay current.
        settings.pop("extra_score", None)
    # Models count by their contents, not their names, and --fast by what it has chosen.
    decisive = {name: value for name, value in settings.items() if name not in (*models, "fast")}
    decisive["image_size"] = run.settings.size_for([*models.values()][-1].image_size)
    if run.settings.feature_cache:
        decisive["features"] = "fp16"
    run_with = {name: decisive[name] for name in ("image_size", "precision")}
    weights = [checkpoint.fingerprint for checkpoint in models.values()]
    return Pass(
        kind,
        fingerprint(weights, decisive, upstream),
        settings | run.settings.values_of(ReadSettings),
        {role: checkpoint.identity | run_with for role, checkpoint in models.items()},
    )
