"""`--candidates`: the captioner writes extra captions, and selection keeps the best."""

from dataclasses import replace
from typing import TypeVar

from capfilt.backends.base import LOG_PROBABILITY, CaptionerSpec, ScorerSpec
from capfilt.backends.blip.specs import BlipCaptionerSpec
from capfilt.backends.ensemble.specs import EnsembleSpec
from capfilt.backends.instructed import InstructedSpec
from capfilt.errors import UsageError
from capfilt.settings.captioning import MOST_CAPTIONS

Captioner = TypeVar("Captioner", bound=CaptionerSpec)

DRAWS_AN_IMAGE = 8
# Lower than the paper's 1, which wastes draws on garbled captions.
TEMPERATURE = 0.7


def can_draw(spec: CaptionerSpec) -> bool:
    """Whether more captions can be asked for. A field or a user's own captioner can't give more."""
    return isinstance(spec, BlipCaptionerSpec | InstructedSpec)


def usual_candidates(spec: CaptionerSpec) -> int:
    """Return the ensemble's default for `--candidates`. Extra captions are cheap only for BLIP,
    where they share one ViT pass."""
    is_sampled = isinstance(spec, BlipCaptionerSpec) and spec.decoding.decoding == "nucleus"
    wanted = spec.decoding.num_captions
    return min(max(DRAWS_AN_IMAGE // wanted, 2), MOST_CAPTIONS // wanted) if is_sampled else 1


def drawing(spec: Captioner, candidates: int) -> Captioner:
    """Return a spec that writes `candidates` captions for each one that `spec` would write."""
    given = spec.settings.captioning
    if candidates == 1 or not can_draw(spec):
        return replace(spec, settings=spec.settings.changed(candidates=1))
    if given.decoding == "greedy":
        raise UsageError(
            "greedy decoding has one result; give --candidates 1, or --decoding nucleus"
        )
    if (drawn := given.num_captions * candidates) > MOST_CAPTIONS:
        raise UsageError(
            f"--num-captions times --candidates must be at most {MOST_CAPTIONS}, not {drawn}"
        )
    more = spec.settings.changed(num_captions=drawn, candidates=candidates)
    return replace(spec, settings=more.with_defaults(temperature=TEMPERATURE))


def shortlisting(spec: ScorerSpec, wanted: int) -> ScorerSpec:
    """Under `--fast`, let the ensemble skip candidates that are unlikely to be among an image's
    `wanted` best. It can predict that only for the captioner that its weights were fitted to."""
    if not (spec.settings.running.fast and isinstance(spec, EnsembleSpec)):
        return spec
    can_tell = spec.knows_the_captioner and spec.recipe.weights["blip"].get(LOG_PROBABILITY)
    return replace(spec, shortlist_for=wanted) if can_tell else spec
