"""What `inspect` has found, as tables."""

from collections import Counter

from capfilt.cli.console import out
from capfilt.cli.views import LONGEST_TEXT, table
from capfilt.display import plain
from capfilt.pipeline.inspect import Inspection

SHOWN_SAMPLES = 5


def show_inspection(inspection: Inspection) -> None:
    account, samples, overview = inspection.account, inspection.samples, table("", "")
    about = "about " * (account.looked_at < account.samples)
    layouts = (f"{count:,} {layout}" for layout, count in inspection.layouts.items())
    overview.add_row("shards", ", ".join(layouts))
    overview.add_row("pictures", f"{about}{account.pictures:,}")
    overview.add_row("with text", f"{about}{account.with_text:,}")
    overview.add_row("looked at", f"{account.looked_at:,} samples")
    for problem, count in Counter(sample.problem for sample in samples if sample.problem).items():
        example = next(sample.key for sample in samples if sample.problem == problem)
        overview.add_row("problem", plain(f"{problem}: {count:,}, such as {example}"), style="red")
    parts = table("file, column or key", "role", "count", "example", numbers=[2])
    for part in account.parts:
        role = f"{part.role}: {part.why}" if part.why else part.role
        parts.add_row(plain(part.name, 60), plain(role), f"{part.count:,}", part.example)
    first = table("key", "size", "text")
    for sample in samples[:SHOWN_SAMPLES]:
        size = sample.problem or f"{sample.width} x {sample.height}"
        texts = "\n".join(plain(text, LONGEST_TEXT) for text in sample.texts)
        first.add_row(plain(sample.key, 60), plain(size), texts)
    out.print(overview, parts, first)
