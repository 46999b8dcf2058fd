"""Looks for the words that could belong to a batch's pictures without a text."""

import posixpath
from collections.abc import Iterator

from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import sidecars
from capfilt.readers.account import shelves, strays
from capfilt.readers.account.choosing import NOTABLE_SHARE, Choice, has_picture
from capfilt.readers.account.offers import Offer
from capfilt.readers.account.stray_tables import table_offers
from capfilt.readers.discovery import Inventory
from capfilt.readers.fields import SIDECARS
from capfilt.readers.finding import left_out
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.listings import Listing
from capfilt.readers.grouping import stem, suffix
from capfilt.readers.sidecars import loosely, name_of
from capfilt.records import Entry
from capfilt.settings.reading import InputSettings


def offers_for_bare(choice: Choice, inventory: Inventory, settings: InputSettings) -> list[Offer]:
    """Look in the pictures' own fields, in files named after them, and in tables that list them."""
    if not choice.bare:
        return []
    shard = choice.pictures[min(choice.bare)].shard
    listing = next((one for one in inventory.listings if one.source.url == shard.url), None)
    offers = choice.for_bare_pictures()
    if shard.layout != "webdataset" and not (listing and listing.files):
        return offers
    source, exclusions = Location(shard.url), Exclusions(settings.exclude)
    is_notable = choice.share_of(choice.bare) > NOTABLE_SHARE
    outside = dict(shelves.around(source, exclusions)) if is_notable else {}
    taken = {url for one in inventory.shards for url in (one.url, one.table)}
    outside = {path: file for path, file in outside.items() if file[0] not in taken}
    if listing:
        unused = {
            p: f for p, f in inventory.unused(listing).items() if suffix(p) not in images.SUFFIXES
        }
        pictures = [entry.key for entry in listing.entries if entry.image_url]
        shelf = shelves.of_listing(source, pictures, bare_keys(choice, listing), unused | outside)
    else:
        keys = {
            choice.pictures[n].record.key for n in choice.bare if choice.pictures[n].shard == shard
        }
        shelf = shelves.of_tar(source, keys, outside, exclusions)
    found, paired = strays.sidecar_offers(shelf, settings)
    if not listing:
        found = strays.labelled_members(shelf, settings) or [
            strays.in_a_tar(o, shelf) for o in found
        ]
    rest = [path for path in shelf.unused if path not in paired]
    found += table_offers(shelf, rest, shard, common_root(inventory), settings)
    offers += [*found, *unmatched_rows(choice), *linked_outside(shelf, inventory)]
    return offers or strays.lone_texts(shelf, [p for p in rest if p not in outside], settings)


def bare_keys(choice: Choice, listing: Listing) -> list[str]:
    """The drawn pictures without a text, and all that have the same files and columns as only
    such pictures have."""

    def shape(entry: Entry) -> tuple[str, ...]:
        return *(name for name in entry.files if name != entry.image), *entry.columns

    is_bare = {drawn.record.key: n in choice.bare for n, drawn in enumerate(choice.pictures)}
    with_texts = {shape(e) for e in listing.entries if is_bare.get(e.key) is False}
    return [
        entry.key
        for entry in listing.entries
        if entry.image_url and is_bare.get(entry.key, shape(entry) not in with_texts)
    ]


def common_root(inventory: Inventory) -> str:
    folders = [listing.source.url for listing in inventory.listings if listing.files]
    return posixpath.commonprefix([f"{url}/" for url in folders]).rpartition("/")[0] or "/"


def unmatched_rows(choice: Choice) -> Iterator[Offer]:
    """A table that is read already may misname its pictures."""
    bare = {loosely(stem(name_of(choice.pictures[n].record.key))): n for n in choice.bare}
    first = choice.pictures[min(choice.bare)]
    rows = [d.record for d in choice.batch.drawn if d.record.columns and not has_picture(d)]
    has_no_row = not any(drawn.record.columns for drawn in choice.pictures)
    for row in rows:
        number = bare.get(loosely(stem(name_of(row.key)) or name_of(row.key)))
        if number is not None or has_no_row:
            key = first.record.key if number is None else choice.pictures[number].record.key
            remedy = f"correct the table: it lists {row.key}, which does not exist, and not {key}"
            yield Offer("", {(first.shard.url, key)}, remedy=remedy)
            return
    if first.shard.table and has_no_row:
        remedy = (
            f"give --image-field the column of {first.shard.table} that names the pictures, or "
            f"correct it: it has no row for {first.record.key}"
        )
        yield Offer("", {(first.shard.url, first.record.key)}, remedy=remedy)


def linked_outside(shelf: strays.Shelf, inventory: Inventory) -> Iterator[Offer]:
    """What such a link leads to is neither read nor shown."""
    links = [
        url.removeprefix(f"{shelf.url}/")
        for url in inventory.left_out.paths.get(left_out.LINKED_OUTSIDE, ())
    ]
    for field in SIDECARS:
        if pairs := sidecars.pair_up(field, shelf.bare, links):
            link = next(iter(pairs.values()))
            remedy = (
                f"{link} links to a file outside the input; if that is a caption, replace such "
                "links by copies, as `cp -rL` does"
            )
            yield Offer("", {(shelf.url, picture) for picture in pairs}, remedy=remedy)
            return
