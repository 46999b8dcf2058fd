"""Looks for the words that could belong to a batch's pictures without a text."""

import posixpath
from collections.abc import Iterator

from capfilt.io.storage import Location
from capfilt.readers import contents, sidecars
from capfilt.readers.account import shelves, strays
from capfilt.readers.account.choosing import NOTABLE_SHARE, Choice, has_picture
from capfilt.readers.account.offers import Offer
from capfilt.readers.account.stray_tables import TableSearch
from capfilt.readers.containers.entry_files import Files
from capfilt.readers.containers.zips import is_zip
from capfilt.readers.discovery import Inventory
from capfilt.readers.fields import PLAIN_TEXT, SIDECARS
from capfilt.readers.finding import left_out
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.listings import Listing
from capfilt.readers.grouping import stem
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
    if listing and not listing.files:
        return offers or list(beside_listed_pictures(choice, listing, settings))
    shelf = shelf_of(choice, listing, inventory, Exclusions(settings.exclude))
    if shard.rows:  # Rows have no names that a file could go by.
        return offers or strays.lone_texts(shelf, shelf.unused)
    found, paired = strays.sidecar_offers(shelf, settings)
    if not listing:
        unpacking = [strays.in_a_tar(offer, shelf) for offer in found]
        found = strays.labelled_members(shelf, settings) or unpacking
    rest = [path for path in shelf.unused if path not in paired]
    root = common_root(inventory) if listing and not is_zip(listing.source) else ""
    offers += [*found, *TableSearch(shelf, shard, root, settings).offers(rest)]
    offers += [*unmatched_rows(choice), *linked_outside(shelf, inventory)]
    if offers or (listing and not listing.is_whole):
        return offers
    return strays.lone_texts(shelf, [path for path in rest if not path.startswith("../")])


def shelf_of(
    choice: Choice, listing: Listing | None, inventory: Inventory, exclusions: Exclusions
) -> strays.Shelf:
    bare = [choice.pictures[number] for number in sorted(choice.bare)]
    source = Location(bare[0].shard.url)
    keys = [drawn.record.key for drawn in bare if drawn.shard.url == source.url]
    if bare[0].shard.rows:
        unused = {p: f for one in inventory.listings for p, f in inventory.unused(one).items()}
        return shelves.of_listing(source, [d.record.key for d in choice.pictures], keys, unused)
    is_notable = choice.share_of(choice.bare) > NOTABLE_SHARE
    around = shelves.around(source, exclusions) if is_notable else ()
    outside = {path: file for path, file in around if file[0] not in inventory.in_use}
    if not listing:
        return shelves.of_tar(source, set(keys), outside, exclusions)
    pictures = [entry.key for entry in listing.entries if entry.image_url]
    unused = inventory.unused(listing) | outside
    return shelves.of_listing(source, pictures, bare_keys(choice, listing), unused)


def beside_listed_pictures(
    choice: Choice, manifest: Listing, settings: InputSettings
) -> Iterator[Offer]:
    """A manifest's pictures are read without their sidecars."""
    bare = {choice.pictures[number].record.key for number in choice.bare}
    picture = next((e.image_url for e in manifest.entries if e.key in bare and e.image_url), None)
    if not picture or len(bare) < len(choice.pictures) or not Location(picture).is_local:
        return
    for field in PLAIN_TEXT:
        info = Location(f"{stem(picture)}.{field}").info()
        if info and not (info.is_link or info.is_special or info.is_folder):
            data = Files().start_of(info.listed(), strays.MOST_BYTES)
            kind, example = contents.kind_of(contents.held_in(field, data, settings))
            if kind in contents.TEXTS:
                remedy = f"give the pictures' folder in place of {manifest.source.name}"
                yield Offer(example, {(manifest.source.url, key) for key in bare}, remedy=remedy)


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
            yield Offer("", shelf.keys_of(pairs), remedy=remedy)
            return
