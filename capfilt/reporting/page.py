"""Gathers the figures, and fills the template."""

import base64
import hashlib
import shlex
from collections import Counter
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capfilt.display import clock, plain
from capfilt.io.damage import parsed
from capfilt.io.images import checksum
from capfilt.pipeline.summary import Summary
from capfilt.progress import Progress
from capfilt.records import SYNTHETIC, WEB, fingerprint
from capfilt.redaction import redacted
from capfilt.reporting.census import Census
from capfilt.reporting.copies import near_duplicates, test_copies
from capfilt.reporting.excerpt import Excerpt
from capfilt.reporting.galleries import add_pictures, card_of_image, choose_cards
from capfilt.settings.group import flag
from capfilt.settings.layout import REPORT_FILE
from capfilt.store.claims import TOP, Claims
from capfilt.store.decisions import Selected
from capfilt.store.run import Run

if TYPE_CHECKING:
    from jinja2 import Template

ASSETS = Path(__file__).parent
REPEATS_SHOWN = 12


def has_report(run: Run) -> bool:
    return REPORT_FILE in Claims(run)[TOP] and bool((run.root / REPORT_FILE).info())


def write_report(
    run: Run, name: str, selection: list[Selected], summary: Summary, progress: Progress
) -> None:
    """`name` is the run as the user gave it."""
    page, receipt = run.root / REPORT_FILE, run.work / "reported.json"
    decisions = [selected.receipt["checksum"] for selected in selection]
    state = fingerprint(version("capfilt"), name, asdict(summary), decisions)
    if page.info() and parsed(receipt, list) == [state, checksum(page.read_bytes())]:
        return
    Claims(run).claim(TOP, [REPORT_FILE])
    receipt.remove()
    web = [selected for selected in selection if not selected.shard.trusted]
    figures, is_complete = gather(run, web, progress)
    page.write_bytes(html := render(name=redacted(name), summary=summary, **figures).encode())
    if is_complete:
        receipt.write_json([state, checksum(html)])


def gather(run: Run, web: list[Selected], progress: Progress) -> tuple[dict[str, Any], bool]:
    settings, excerpt = run.settings.selecting, Excerpt(run, web)
    census = Census(settings, excerpt.common_images, excerpt.common_texts)
    if web:
        progress.start("reporting", len(web))
    for selected in web:
        census.add(selected.contenders(run))
        progress.advance(1, selected.receipt["samples_read"])
    galleries = choose_cards(run, web)
    repeated_images = [
        (card_of_image(run, excerpt.found_in[image], image), copies)
        for image, copies in repeated(census.image_copies)
    ]
    cards = [card for gallery in galleries.values() for card in gallery]
    duplicates, excluded = near_duplicates(run, web), test_copies(run, web)
    cards += [pair.copy for pair in duplicates + excluded] + [pair.matched for pair in duplicates]
    is_complete = add_pictures(run, cards + [card for card, _ in repeated_images])
    thresholds = {source: settings.threshold_for(source) for source in (WEB, SYNTHETIC)}
    figures = {
        "census": census,
        "excerpt": excerpt,
        "galleries": galleries,
        "copy_rules": settings.copies,
        "near_duplicates": duplicates,
        "test_copies": excluded,
        "repeated_images": repeated_images,
        "repeated_texts": repeated(census.text_copies),
        "thresholds": {} if settings.keep_fraction else thresholds,
        "kept_at": {name: counts.tolist() for name, counts in census.kept_at.items()},
        "is_exact": not (settings.drop_duplicates or settings.max_repeats)
        and not any(selected.receipt.get("corrected") for selected in web)
        and not settings.copies.drop_near_duplicates
        and settings.rank_by == "itm",
    }
    return figures, is_complete


def repeated(copies: Counter[str]) -> list[tuple[str, int]]:
    return [(what, count) for what, count in copies.most_common(REPEATS_SHOWN) if count > 1]


@cache
def template() -> "Template":
    """Compiling it takes longer than filling it, so a process does that once."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "share": lambda part, whole: f"{part / whole:.1%}" if whole else "",
        "plain": lambda text, limit=300: plain(" ".join(str(text).split()), limit),
        "flag": flag,
        "clock": clock,
    }
    return environment.get_template("page.html")


def render(name: str, **values: Any) -> str:
    script = (ASSETS / "slider.js").read_text("utf-8")
    return template().render(
        name=name,
        command=f"capfilt select {plain(shlex.quote(name))} --threshold",
        script=script,
        # The page's policy lets this one script run, and nothing be fetched.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )
