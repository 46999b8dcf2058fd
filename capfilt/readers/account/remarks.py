"""Warnings about an input that can be read, though perhaps not as the user means it."""

import shlex
from collections.abc import Iterator

from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import fields, webdataset
from capfilt.readers.account.choosing import NOTABLE_SHARE, Choice
from capfilt.readers.finding import masks
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.grouping import image_keys, stem, suffix
from capfilt.readers.values.texts import (
    NOT_IN_ENCODING,
    USUAL_ENCODINGS,
    is_beyond_ascii_utf8,
    lines_of,
)
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings


def remarks_on(choices: list[Choice], settings: ReadSettings) -> Iterator[str]:
    yield from on_encodings(choices, settings.encoding)
    described = [
        (sample, drawn.record.files)
        for choice in choices
        for drawn, sample in zip(choice.pictures, choice.samples, strict=True)
        if sample.texts
    ]
    from_files = (s for s, files in described if fields.match(files, s.text_fields))
    with_lines = [s.key for s in from_files if any(len(lines_of(text)) > 1 for text in s.texts)]
    if len(with_lines) > NOTABLE_SHARE * len(described):
        yield (
            f"the text of {with_lines[0]} has several lines, which are read as one text; if each "
            "line is a caption, pass --split-lines"
        )
    tars = (c.batch.shards[0] for c in choices if c.batch.layout == "webdataset")
    if settings.image_field == AUTO and (tar := next(tars, None)):
        yield from on_masks(Location(tar.url), Exclusions(settings.exclude))


def on_encodings(choices: list[Choice], encoding: str) -> Iterator[str]:
    """Another `--encoding` is advised only if it can't garble a text that is read now."""
    failed: dict[str, bytes] = {}
    is_mixed = False
    for choice in choices:
        for drawn, sample in zip(choice.pictures, choice.samples, strict=True):
            if sample.problem != NOT_IN_ENCODING:
                is_mixed |= not all(map(str.isascii, sample.texts))
            elif name := fields.match(drawn.record.files, (*sample.text_fields, "json")):
                is_picture = suffix(sample.key) in images.SUFFIXES
                owner = stem(sample.key) if is_picture else sample.key
                failed[f"{owner}.{name}"] = drawn.record.files[name]
    if not failed:
        return
    wide = [data.startswith((b"\xff\xfe", b"\xfe\xff")) for data in failed.values()]
    has_others = any(sample.texts for choice in choices for sample in choice.samples)
    names = fields.listed(list(failed)[:3])
    cause = f"pictures are dropped because their texts are not {encoding}, such as {names}"
    if is_mixed or (any(wide) and (has_others or not all(wide))):
        yield f"{cause}. Other texts are, so save each file as UTF-8"
    elif all(map(is_beyond_ascii_utf8, failed.values())):
        yield f"{cause}; set --encoding utf-8"
    elif all(wide):
        yield f"{cause}; set --encoding utf-16"
    else:
        yield f"{cause}; set --encoding to the one for their language ({USUAL_ENCODINGS})"


def on_masks(tar: Location, exclusions: Exclusions) -> Iterator[str]:
    """A tar's members aren't listed when it is planned, so its masks can't be left out as a
    folder's are. `x.seg.png` beside `x.jpg` is no sample, but an extra file of that one."""
    names = webdataset.first_names(tar) if tar.is_local else []
    names = [name for name in names if not exclusions.match(name)]
    suspects = masks.by_name([name for name in names if suffix(name) in images.SUFFIXES])
    samples = image_keys(names, AUTO) if suspects else {}
    described = {stem(name) for name in names if suffix(name) in fields.SIDECARS}
    if mask := next((n for n in suspects if n in samples and samples[n] not in described), None):
        yield (
            f"{mask} in {tar.name} looks like a mask or a thumbnail, but is read as a sample; to "
            f"leave such pictures out, pass --exclude {shlex.quote(suspects[mask][0])}"
        )
