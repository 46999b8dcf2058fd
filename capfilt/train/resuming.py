"""Whether a checkpoint is of this training and, if not, what has changed."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.damage import parsed
from capfilt.records import fingerprint
from capfilt.settings.group import flag
from capfilt.settings.training import TrainSettings
from capfilt.train.job import Job

Recipe = dict[str, Any]

# A resumed training may have more steps or epochs than before.
LENGTHS = ("steps", "epochs")
# A training that has diverged may resume with other values of these.
REMEDIES = ("learning_rate", "precision")
SOURCES = {"start": "the starting weights have changed", "data": "the images or texts have changed"}


@dataclass(frozen=True)
class Origin:
    """What a training is made from, beside its settings."""

    start: list[str]
    """The digests of its first weights."""
    data: object

    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(getattr(self, name)) for name in SOURCES}


def migrated(
    saved: dict[str, Any], origin: Origin, job: Job[TrainSettings], steps: int
) -> dict[str, Any]:
    """Add the recipe and origin to a checkpoint of format version 1. That version stored one hash
    of both, so the recipe is found by trying likely ones."""
    if saved["format_version"] > 1:
        return saved
    opening = hashlib.sha256(f"[{json.dumps([origin.start, origin.data])}, ".encode())
    for guess in likely_recipes(job, range(len(saved["history"]), steps + 1)):
        (digest := opening.copy()).update(f"{json.dumps(guess, sort_keys=True)}]".encode())
        if digest.hexdigest().startswith(saved["identity"]):
            return saved | {"recipe": guess | saved["remedies"], "origin": origin.fingerprints()}
    raise refusal(job, ["its checkpoint is of an earlier release, which did not record them"])


def likely_recipes(job: Job[TrainSettings], steps: range) -> Iterator[Recipe]:
    now = without(job.recipe, *REMEDIES)
    yield now
    yield from (without(now, name) for name in now)
    for name in ("adapter.json", "config.json", "filter/config.json"):
        if record := parsed(job.output / name, recorded_recipe):
            yield without(record, *REMEDIES)
    rest = without(now, *LENGTHS)
    yield rest
    yield from (rest | {"epochs": count} for count in range(1, max(job.settings.epochs, 100)))
    yield from (now | {"steps": count} for count in steps)
    yield from (rest | {"steps": count} for count in steps)


def recorded_recipe(config: dict[str, Any]) -> Recipe:
    return dict(config.get("capfilt", config)["training"]["settings"])


def without(recipe: Recipe, *names: str) -> Recipe:
    return {name: value for name, value in recipe.items() if name not in names}


def require_same(
    saved: dict[str, Any], origin: Origin, job: Job[TrainSettings], free: tuple[str, ...]
) -> None:
    """Refuse to resume with other data, starting weights or settings, except the `free`
    settings."""
    defaults = {spec.name: spec.default for spec in fields(job.settings)}
    then, now = defaults | saved["recipe"], defaults | job.recipe
    changes = [
        f"{'the number of processes' if name == 'processes' else flag(name)} "
        f"was {shown(then.get(name))} and is now {shown(now.get(name))}"
        for name in without(then | now, *free)
        if fingerprint(then.get(name)) != fingerprint(now.get(name))
    ]
    # Settings such as --text-field change the data too, and are then the better explanation.
    changes = changes or [
        SOURCES[name]
        for name, current in origin.fingerprints().items()
        if current != saved["origin"][name]
    ]
    if changes:
        raise refusal(job, changes)


def shown(value: object) -> str:
    return "unset" if value in (None, (), []) else json.dumps(value, ensure_ascii=False)


def refusal(job: Job[TrainSettings], changes: list[str]) -> UsageError:
    # --whole-batch sets --accumulate, which then can't be given as it was before.
    hint = " (with --whole-batch 0, if it began without one)" if job.settings.whole_batch else ""
    return UsageError(
        f"{job.output} was trained on other data or settings: {'; '.join(changes)}. "
        f"Give the same as before to resume it{hint}, or give -o another folder"
    )
