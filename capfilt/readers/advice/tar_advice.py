"""Says why pictures in a tar may have no text: they are masks, or their texts lie elsewhere.

A tar's members aren't listed when it is planned, as a folder's files are. So this goes by the
first names, and only warns.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress

from capfilt.display import plain
from capfilt.errors import CapfiltError
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import fields, webdataset
from capfilt.readers.advice.nearby import CAPTION_WORD, Nearby, name_of
from capfilt.readers.containers import tar_tables
from capfilt.readers.containers.entry_files import existing
from capfilt.readers.finding import masks
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.tar_pairing import TABLE_SUFFIXES
from capfilt.readers.grouping import family, image_keys, stem, suffix
from capfilt.records import Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import NO_FIELD, InputSettings, ReadSettings

PLAIN_TEXT = ("txt", "caption")
PATH_WIDTH = 120

log = logging.getLogger("capfilt")


def warn(shard: Shard, keys: set[str], settings: ReadSettings) -> None:
    """Warn of masks and unread texts. `keys` are the first samples that have a picture and no
    text."""
    tar, exclusions = Location(shard.url), Exclusions(settings.exclude)
    if not (keys or tar.is_local):
        return
    names = [name for name in webdataset.first_names(tar) if not exclusions.match(name)]
    pictures = [name for name in names if suffix(name) in images.SUFFIXES]
    suspects = masks.by_name(pictures)
    if settings.image_field == AUTO and (mask := first_sample_among(suspects, names)):
        log.warning(
            "%s in %s looks like a mask, but is read as a sample; to leave such pictures out, "
            "pass --exclude '%s'",
            *(mask, tar.name, suspects[mask][0]),
        )
    bare = [name for name in pictures if name not in suspects and {stem(name), family(name)} & keys]
    wants_texts = bare and settings.text_field != NO_FIELD
    if wants_texts and (advice := next(unread_texts(shard, names, bare, settings), None)):
        log.warning("pictures in %s have no text, but %s", tar.name, advice)


def first_sample_among(suspects: Collection[str], names: list[str]) -> str | None:
    """Return the first suspect that is read as a sample with no text. `x.seg.png` beside `x.jpg` is
    not one: it is an extra file of that sample."""
    samples = image_keys(names, AUTO) if suspects else {}
    described = {stem(name) for name in names if suffix(name) in fields.SIDECARS}
    return next((n for n in suspects if n in samples and samples[n] not in described), None)


def unread_texts(
    shard: Shard, names: list[str], bare: list[str], settings: ReadSettings
) -> Iterator[str]:
    tar = Location(shard.url)
    if shard.table:
        yield from unmatched(shard, bare, settings)
        return
    owners = {stem(name) for name in names if suffix(name) in images.SUFFIXES}
    families, bases = {family(n): n for n in bare}, {stem(name_of(n)): n for n in bare}
    for name in names:
        if stem(name) in owners and suffix(name) in fields.SIDECARS:
            continue
        is_text = suffix(name) in PLAIN_TEXT or CAPTION_WORD.fullmatch(suffix(name))
        if is_text and (picture := families.get(family(name))):
            text, image = (member[len(family(name)) + 1 :] for member in (name, picture))
            flags = f"--image-field {image} " * ("." in image) + f"--text-field {text}"
            yield f"{name} looks like the caption of {picture}; set {flags}"
        elif is_text and (picture := bases.get(stem(name_of(name)))):
            yield f"{name} looks like the caption of {picture}; pack it as {stem(picture)}.txt"
        elif family(name) not in families and (
            name.lower().endswith(TABLE_SUFFIXES) or "caption" in name_of(name).lower()
        ):
            yield f"it holds {name}; take that out with `tar -xf`, and name it with the tar"
    inside = [f"{tar.without_secrets}/{name}" for name in bare]
    yield from Nearby(settings.to(InputSettings)).advice(tar, inside, ())


def unmatched(shard: Shard, bare: list[str], settings: ReadSettings) -> Iterator[str]:
    with suppress(CapfiltError, OSError):
        table = tar_tables.load(existing(shard.table or ""), settings)
        if not any(table.path_for(name, Location(shard.url)) for name in bare):
            first = plain(next(iter(table.rows)), PATH_WIDTH)
            yield (
                f"{shard.table} has no row for {bare[0]}: its first is for {first}. "
                "--image-field says which column names the pictures"
            )
