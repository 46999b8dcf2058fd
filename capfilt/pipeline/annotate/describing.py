"""Chooses a run's image passes. `Settings.image_passes` says which ones it can't do without."""

from capfilt.backends.base import DescriberSpec, ScorerSpec
from capfilt.backends.describers import ChecksSpec, CopiesSpec, EmbeddingSpec
from capfilt.backends.resolve import Resolver
from capfilt.errors import UsageError
from capfilt.records import fingerprint
from capfilt.settings.pictures import CHECKS, COPIES, EMBEDDINGS
from capfilt.settings.reading import ReadSettings
from capfilt.settings.run import BackendSettings, Settings
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir


def find_describers(settings: Settings, scorer: ScorerSpec | None) -> dict[str, DescriberSpec]:
    """Those that are needed, and the embeddings, which cost nothing beside their `scorer`."""
    kinds = {CHECKS: ChecksSpec, COPIES: CopiesSpec}
    describers: dict[str, DescriberSpec] = {
        name: kind(name, settings.to(BackendSettings))
        for name, kind in kinds.items()
        if name in settings.image_passes
    }
    if scorer and (embeddings := EmbeddingSpec.of(scorer)):
        describers[EMBEDDINGS] = embeddings
    elif scorer and EMBEDDINGS in settings.image_passes:
        raise UsageError(
            f"--tag and --format embeddings need a CLIP or SigLIP model, and {scorer.name} has "
            "none; give --filter ensemble or siglip2"
        )
    return describers


def describers_to_add(run: RunDir) -> dict[str, DescriberSpec]:
    """For a run that is scored already, as it was then."""
    assert run.scores
    settings, needed = run.settings.changed(**run.scores.settings), run.settings.image_passes
    scorer = Resolver(settings, recorded=run.models).scorer() if EMBEDDINGS in needed else None
    return {k: v for k, v in find_describers(settings, scorer).items() if k in needed}


def define_pictures(describers: dict[str, DescriberSpec], reading: ReadSettings) -> dict[str, Pass]:
    identities = {name: spec.identify() for name, spec in describers.items()}
    return {
        name: Pass(
            "pictures", fingerprint(name, own.weights, own.settings), reading.flat(), own.models
        )
        for name, own in identities.items()
    }
