"""Whether a fine-tune has worked, by its figures on held-out images."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from capfilt.evaluate.filter import auc

# Prefixes of the figures' names.
HELD_OUT, SEEN = "validation_", "validation_seen_"
# Fewer held-out images than this say next to nothing.
ENOUGH_IMAGES = 10
# With too few held out, a filter is also tested on this many of its training images.
SEEN_IMAGES = 64
# The standard errors by which an AUC must beat guessing. Training images flatter a filter, so they
# need more.
LUCK, LUCK_ON_SEEN = 1.645, 2.5
# The share of true texts that a filter keeps should exceed that of wrong ones by this much.
LEAST_GAP = 0.1
AUC_SLACK = 0.01


def separation(true: Sequence[float], wrong: Sequence[float], prefix: str = "") -> dict[str, float]:
    """Return a filter's figures from its margins, or {} unless there are texts of both kinds."""
    if not (true and wrong):
        return {}
    return {
        f"{prefix}auc": auc(true, wrong),
        f"{prefix}true_kept": fmean(margin >= 0 for margin in true),
        f"{prefix}wrong_kept": fmean(margin >= 0 for margin in wrong),
    }


def texts_of_each_kind(metrics: Mapping[str, float], prefix: str) -> list[float]:
    """Count the true texts and the wrong ones. One image's texts are alike, so they count as
    one."""
    images = metrics[f"{prefix}images"]
    return [min(images, metrics.get(f"{prefix}{kind}", images)) for kind in ("right", "wrong")]


def beats_luck(metrics: Mapping[str, float], prefix: str, luck: float) -> bool:
    """The Mann-Whitney test of the AUC."""
    true, wrong = texts_of_each_kind(metrics, prefix)
    error = math.sqrt((true + wrong + 1) / (12 * true * wrong))
    return metrics[f"{prefix}auc"] > 0.5 + luck * error


def like_chance(metrics: Mapping[str, float]) -> str | None:
    """Explain why a filter is no better than chance, or return None. Marks can't show this, since
    only kept pairs are marked."""
    if "marks" in metrics:
        return None
    if "validation_seen_auc" not in metrics:
        return why_it_fails(metrics, HELD_OUT, LUCK)
    # A handful of held-out images can't prove anything, but must at least point the right way.
    return why_it_fails(metrics, SEEN, LUCK_ON_SEEN) or why_it_fails(
        metrics, HELD_OUT, 0, least_gap=-1
    )


def why_it_fails(
    metrics: Mapping[str, float], prefix: str, luck: float, least_gap: float = LEAST_GAP
) -> str | None:
    if f"{prefix}auc" not in metrics:
        return None
    images = (
        f"{metrics[f'{prefix}images']:,.0f} {'training' if prefix == SEEN else 'held-out'} images"
    )
    true, wrong = metrics[f"{prefix}true_kept"], metrics[f"{prefix}wrong_kept"]
    if not beats_luck(metrics, prefix, luck):
        return f"its AUC on {images} is {metrics[f'{prefix}auc']:.2f}, which guessing could give"
    if true - wrong < least_gap:
        return (
            f"at a threshold of 0.5 it keeps {true:.0%} of the true texts and {wrong:.0%} of the "
            f"wrong ones on {images}; `capfilt calibrate` may find a threshold that serves"
        )
    return None


def doubts(metrics: Mapping[str, float]) -> Iterator[str]:
    """Yield the warnings that a user should see before trusting the result."""
    if "validation_images" not in metrics:
        return  # Pretraining, or a training that an earlier release finished.
    fewest = min(texts_of_each_kind(metrics, HELD_OUT))
    if fewest < ENOUGH_IMAGES:
        what = "marks of the rarer kind" if "marks" in metrics else "held-out images"
        yield (
            f"there was too little to validate on: {fewest:.0f} {what}, where it takes "
            f"{ENOUGH_IMAGES} to tell whether this worked"
        )
    elif misses_the_marks(metrics):
        yield (
            "among the marked pairs, the filter is no better than chance: its signals don't show "
            "which of the kept texts are wrong"
        )
    if reason := like_chance(metrics):
        yield f"the filter is no better than chance: {reason}"
    elif fewest >= ENOUGH_IMAGES and is_worse(metrics):
        yield "it does worse on the held-out images than the model that it started from"


def has_failed(metrics: Mapping[str, float]) -> str | None:
    """Return a phrase that says why the result is not worth using, or None if nothing shows
    that."""
    if "validation_images" not in metrics:
        return None
    is_enough = min(texts_of_each_kind(metrics, HELD_OUT)) >= ENOUGH_IMAGES
    if like_chance(metrics) or (is_enough and misses_the_marks(metrics)):
        return "is no better than chance"
    return "does worse than its start" if is_enough and is_worse(metrics) else None


def misses_the_marks(metrics: Mapping[str, float]) -> bool:
    return "marks" in metrics and not beats_luck(metrics, HELD_OUT, LUCK)


def is_worse(metrics: Mapping[str, float]) -> bool:
    """Whether the result is worse than its start. A filter may give up a little AUC for a lower
    loss, which means a better cut."""
    if "start_auc" in metrics:
        has_gained = metrics.get("validation_itm", 0) <= metrics.get("start_itm", 0)
        return metrics["validation_auc"] < metrics["start_auc"] - AUC_SLACK * has_gained
    return "start_lm" in metrics and metrics["validation_lm"] > metrics["start_lm"]
