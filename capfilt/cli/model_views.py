"""The results of training and measuring, as tables."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from capfilt.api.cycle import Bootstrap
from capfilt.cli.console import out
from capfilt.cli.views import LONGEST_TEXT, table
from capfilt.display import plain
from capfilt.settings.group import flag

if TYPE_CHECKING:
    from capfilt.evaluate.calibrate import Calibration
    from capfilt.evaluate.caption import CaptionEvaluation
    from capfilt.evaluate.filter import FilterEvaluation
    from capfilt.evaluate.labels import LabelEvaluation
    from capfilt.evaluate.retrieval import RetrievalEvaluation
    from capfilt.evaluate.targets import PseudoTargets
    from capfilt.speed.measure import Benchmark

# The figures that a fine-tune is compared with its start by.
HELD_OUT = {
    "auc": "AUC, true texts against wrong",
    "true_kept": "share of true texts kept",
    "wrong_kept": "share of wrong texts kept",
    "itm": "matching loss",
    "lm": "caption loss",
}


def is_first_process() -> bool:
    """Of the processes that `torchrun` starts, only the first prints results."""
    return os.environ.get("RANK", "0") == "0"


def show_training(metrics: dict[str, float], output: str, *roles: str) -> None:
    from capfilt.train.verdict import has_failed

    if not is_first_process():
        return
    compared = {title: name for name, title in HELD_OUT.items() if f"start_{name}" in metrics}
    hidden = ("start_", "validation_") if "validation_images" in metrics else ()
    last_step = [
        f"{name} {value:g}" for name, value in metrics.items() if not name.startswith(hidden)
    ]
    if last_step:
        out.print(", ".join(last_step), soft_wrap=True)
    if compared:
        images = f"{metrics['validation_images']:,.0f} held-out images"
        shown = table(images, "at the start", "now", numbers=[1, 2])
        for title, name in compared.items():
            shown.add_row(
                title, *(f"{metrics[f'{at}_{name}']:.3f}" for at in ("start", "validation"))
            )
        out.print(shown)
    if fault := has_failed(metrics):
        out.print(plain(f"{output} is saved, but {fault}."), soft_wrap=True)
    else:
        flags = " ".join(f"--{role} {output}" for role in roles)
        out.print(plain(f"Use it with {flags}"), soft_wrap=True)


def show_bootstrap(result: Bootstrap) -> None:
    shown = table("", *result.before, numbers=range(1, len(result.before) + 1))
    for name, figures in ("before", result.before), ("after", result.after):
        shown.add_row(name, *(f"{value:.1f}" for value in figures.values()))
    out.print(shown)
    for source, count in reversed(result.texts_kept.items()):
        out.print(f"The filter kept {count:,} of {result.texts_read[source]:,} {source} texts.")


def show_retrieval(result: "RetrievalEvaluation") -> None:
    shown = table("", *result.recall, numbers=range(1, len(result.recall) + 1))
    for name, figures in ("ITC", result.itc_recall), ("re-ranked", result.recall):
        shown.add_row(name, *(f"{value:.1f}" for value in figures.values()))
    out.print(shown, f"{result.images:,} images, {result.texts:,} texts")


def show_captioning(result: "CaptionEvaluation") -> None:
    shown = table("BLEU-4", "CIDEr-D", "loss", numbers=range(3))
    shown.add_row(
        f"{result.bleu4:.1f}",
        f"{result.cider:.1f}",
        "" if result.loss is None else f"{result.loss:.3f}",
    )
    out.print(shown, f"{result.images:,} images")


def show_targets(results: "list[PseudoTargets]") -> None:
    for result in results:
        shown = table("", "", numbers=[0])
        shown.add_row(plain(result.key, 40), plain(result.text, LONGEST_TEXT), style="bold")
        for text, share in result.texts.items():
            shown.add_row(f"{share:.2f}", plain(text, LONGEST_TEXT))
        if result.masked:
            words = ", ".join(f"{word} {share:.2f}" for word, share in result.words.items())
            shown.add_row("masked", plain(result.masked, LONGEST_TEXT), style="bold")
            shown.add_row("", plain(words))
        out.print(shown)


def show_benchmark(result: "Benchmark") -> None:
    ours = list(result.setups.values())
    timings = ({"transformers": result.baseline} if result.baseline else {}) | result.setups
    shown = table("", *timings, numbers=range(1, len(timings) + 1))

    def row(name: str, values: Iterable[object], style: str = "") -> None:
        cells = ["" if value is None else format(value, style) for value in values]
        if any(cells):
            shown.add_row(name, *[""] * (len(timings) - len(cells)), *cells)

    row("precision", (timing.precision for timing in timings.values()))
    row("image size", (timing.image_size for timing in timings.values()))
    row("batch size", (timing.batch_size for timing in timings.values()))
    row("images a second", (timing.images_per_second for timing in timings.values()), ".4g")
    row("times as fast", result.speedups.values(), ".2f")
    for step in ours[0].parts:
        row(f"{step}, ms an image", (t.parts.get(step, 0) * 1000 for t in ours), ",.2f")
    row("GFLOP an image", (t.flop_per_image and t.flop_per_image / 1e9 for t in ours), ",.0f")
    row("matrix product, GFLOP/s", (t.product_rate / 1e9 for t in ours), ",.0f")
    row("share of that reached", (t.share_of_peak for t in ours), ".0%")
    out.print(shown)
    out.print(f"{result.samples:,} images on {result.machine}", soft_wrap=True)


def show_evaluation(evaluation: "FilterEvaluation") -> None:
    shown = table("texts", "count", f"kept at {evaluation.threshold}", "AUC", numbers=[1, 2, 3])
    for kind, figures in evaluation.figures.items():
        auc = "" if figures.auc is None else f"{figures.auc:.4f}"
        shown.add_row(plain(kind), f"{figures.texts:,}", f"{figures.kept:.1%}", auc)
    out.print(shown, f"{evaluation.images:,} images")
    for field, wins in evaluation.pairs.items():
        out.print(plain(f"{field}: the true text wins {wins.accuracy:.1%} of {wins.pairs:,} pairs"))


def show_labels(evaluation: "LabelEvaluation") -> None:
    for name, group in evaluation.groups.items():
        shown = table(
            plain(name), "count", "wrong", "mean words", "distinct words", numbers=range(1, 5)
        )
        for title, tally in (
            ("labelled", group.labelled),
            (f"kept at {evaluation.threshold}", group.kept),
            ("each image's best of those", group.chosen),
        ):
            figures = f"{tally.wrong:.1%}", f"{tally.mean_words:.1f}", f"{tally.distinct_words:,}"
            shown.add_row(title, f"{tally.captions:,}", *(figures if tally.captions else ()))
        auc = "" if group.auc is None else f"; AUC, right against wrong, {group.auc:.3f}"
        keeping = group.chosen.captions / group.images
        out.print(shown, f"{keeping:.1%} of {group.images:,} images keep a caption{auc}")


def show_calibration(result: "Calibration", run: str | None) -> None:
    best = result.recommended
    shown = table("threshold", "your pairs kept", "mismatches passed", "", numbers=range(3))
    for cut in result.cuts:
        shares = f"{cut.kept:.1%}", f"{cut.mismatches_passed:.1%}"
        shown.add_row(f"{cut.threshold:.3f}", *shares, "recommended" if cut == best else "")
    out.print(shown)
    out.print(f"{result.pairs:,} pairs and {result.mismatches:,} shuffled ones.")
    out.print(
        f"For at most {max(result.rate, best.mismatches_passed) * 100:.3g}% of mismatches: "
        f"{flag(result.setting)} {best.threshold:g}, "
        f"which keeps {best.kept:.1%} of your pairs.",
        soft_wrap=True,
    )
    if run:
        out.print(
            plain(f"{run} has that threshold now, for the next `run` or `select`."), soft_wrap=True
        )
