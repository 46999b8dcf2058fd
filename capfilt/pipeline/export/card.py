"""The dataset card that lies beside each format's data."""

import json

from capfilt.pipeline.summary import Summary
from capfilt.records import EDITED
from capfilt.settings.captioning import CandidateSettings, CaptionSettings
from capfilt.settings.exporting import ExportSettings
from capfilt.settings.running import InferenceSettings
from capfilt.settings.scoring import ScoreSettings
from capfilt.settings.selecting import SelectSettings
from capfilt.store.run import FORMAT_VERSION
from capfilt.writers.base import OutputShard, Writer

SHOWN = (
    SelectSettings,
    InferenceSettings,
    ScoreSettings,
    CaptionSettings,
    CandidateSettings,
    ExportSettings,
)


def dataset_card(
    format: str, writer: Writer, outputs: list[OutputShard], summary: Summary, outdated: int
) -> str:
    names = dict.fromkeys(name for group in SHOWN for name in group.names())
    settings = {name: summary.settings[name] for name in names if name in summary.settings}
    del settings["format"]
    counts = {
        "images read": summary.samples_read,
        "images kept": summary.samples_kept,
        **{f"images dropped: {reason}": n for reason, n in summary.samples_dropped.items()},
        **{f"{source} texts kept": n for source, n in summary.texts_kept.items()},
        "samples written": sum(output.samples for output in outputs),
    }
    missing = len(summary.shards_failed) + summary.shards_pending
    sections = [
        f"---\ncapfilt_format_version: {FORMAT_VERSION}\n{writer.card_header()}---",
        f"# Image-text data, cleaned by capfilt ({format})",
        "Texts whose source is `synthetic` were written by a model. The images and the other "
        "texts are the input's, and its terms apply.",
        "Texts whose source is `edited` are corrections, written by a person."
        if summary.texts_kept.get(EDITED)
        else "",
        f"**Incomplete:** {missing} of {summary.shards} input shards are missing."
        if missing
        else "",
        f"**Mixed:** {outdated} of its shards are from an earlier export, and not in the counts."
        if outdated
        else "",
        "**A trial:** only the input's first samples were read." if summary.estimate else "",
        "## Loading",
        writer.instructions(outputs) if outputs else "There is nothing to load.",
        "## Counts",
        "| | |\n|---|---:|\n" + "\n".join(f"| {name} | {n:,} |" for name, n in counts.items()),
        # The figure is of the selection, which a mixed folder does not hold.
        f"## Measured error rate\n\n{summary.audit_statement}"
        if summary.audit_statement and not outdated
        else "",
        "## Models and settings",
        # Indented JSON has no line that could end the block, whatever a prompt or path holds.
        f"```json\n{json.dumps({'models': summary.models, 'settings': settings}, indent=2)}\n```",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
