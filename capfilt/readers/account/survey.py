"""Looks at a sample of the input, settles which field is the text, and accounts for the rest."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from capfilt.errors import UsageError
from capfilt.readers import contents, fields
from capfilt.readers.account.choosing import Choice
from capfilt.readers.account.drawing import Batch, batches_of, draw
from capfilt.readers.account.offers import flag_of, question
from capfilt.readers.account.parts import Account, account_of, counted, left_out_line
from capfilt.readers.account.remarks import remarks_on
from capfilt.readers.account.searching import offers_for_bare
from capfilt.readers.discovery import Inventory
from capfilt.readers.finding import left_out
from capfilt.readers.values.embedded import EMBEDDED
from capfilt.readers.values.image_cells import SEVERAL_IMAGES
from capfilt.records import Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class Survey:
    shards: list[Shard]
    """The inventory's, each with the fields that are passed over in it."""
    account: Account
    refusal: UsageError | None
    """What the user has to settle before the input can be read."""

    def accepted(self) -> list[Shard]:
        if self.refusal:
            raise self.refusal
        return self.shards


def survey(
    inventory: Inventory,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    role: str = "",
    spoken_for: Sequence[str] = (),
) -> Survey:
    """A `role` such as `human` starts the names of this input's flags. Shards that can't be read
    now keep what was settled for them `earlier`. Other settings use the fields `spoken_for`."""
    batches = batches_of(inventory.shards)
    draw(batches, settings)
    choices = [Choice(batch, settings, spoken_for) for batch in batches if batch.drawn]
    account = account_of(choices, inventory, undrawn_scale(batches))
    for part in account.parts:
        if part.why in left_out.SURPRISING:
            log.warning("%s", left_out_line(part))
    for remark in remarks_on(choices, settings):
        log.warning("%s", remark)
    refusal = mistyped_field(choices, settings, role)
    if not refusal and settings.text_field == AUTO:
        refusal = unused_words(choices, inventory, account, settings, role)
    passed_over = {shard.url: shard.passed_over for shard in earlier} | settled(batches, choices)
    shards = [replace(s, passed_over=passed_over.get(s.url, ())) for s in inventory.shards]
    return Survey(shards, account, refusal)


def settled(batches: list[Batch], choices: list[Choice]) -> dict[str, tuple[str, ...]]:
    """By URL. A batch from which nothing was drawn passes over what all of the others do."""
    verdicts = [set(choice.passed_over) for choice in choices] or [set()]
    shared = tuple(sorted(set.intersection(*verdicts)))
    undrawn = {shard.url: shared for b in batches if not b.errors for shard in b.shards}
    return undrawn | {s.url: choice.passed_over for choice in choices for s in choice.batch.shards}


def undrawn_scale(batches: list[Batch]) -> float:
    """The ratio of all samples to those of the drawn batches. The others are taken to be as dense
    as the drawn ones of their layout."""
    drawn, estimate = [batch for batch in batches if batch.drawn], 0.0
    for layout in {batch.layout for batch in drawn}:
        alike = [batch for batch in batches if batch.layout == layout and not batch.is_unreadable]
        density = sum(b.samples for b in alike) / sum(b.extent for b in alike if b.drawn)
        estimate += density * sum(batch.extent for batch in alike)
    return estimate / (sum(batch.samples for batch in drawn) or 1)


def mistyped_field(choices: list[Choice], settings: InputSettings, role: str) -> UsageError | None:
    records = [drawn.record for choice in choices for drawn in choice.batch.drawn]
    samples = [sample for choice in choices for sample in choice.samples]
    if not records:
        return None
    if all(record.problem == SEVERAL_IMAGES for record in records):
        return UsageError(f"{SEVERAL_IMAGES}, and a sample has one; give each image a row")
    seen = {name for sample in samples for name in sample.text_fields}
    if settings.image_field != AUTO and not samples:
        wanted = f"--image-field {settings.image_field}"
    elif samples and (unseen := [name for name in settings.named_text_fields if name not in seen]):
        wanted = f"{flag_of(role, 'text-field')} {unseen[0]}"
    else:
        return None
    names = [name for record in records for name in (*record.files, *record.columns)]
    names += [field.name for field in contents.fields_of(records, settings)]
    names += [name for choice in choices for name in choice.fields if name.startswith(EMBEDDED)]
    found = fields.listed(dict.fromkeys(names))
    return UsageError(f"no sample has {wanted}; the fields found are {found}")


def unused_words(
    choices: list[Choice],
    inventory: Inventory,
    account: Account,
    settings: InputSettings,
    role: str,
) -> UsageError | None:
    in_use: dict[str, str] = {}
    for sample in (sample for choice in choices for sample in choice.samples if sample.texts):
        in_use.setdefault(sample.text_fields[0], sample.texts[0])
    for_bare = [
        offer for choice in choices for offer in offers_for_bare(choice, inventory, settings)
    ]
    rivals = [offer for choice in choices for offer in choice.rivals()]
    if rivals:
        taken, other = rivals[0].instead_of[0], rivals[0].fields[0]
        cause = f"{taken} and {other} are equally likely to be the text"
    elif for_bare:
        about = "about " * (account.looked_at < account.samples)
        lacking = max(account.pictures - account.with_text, 1)
        cause = (
            f"there is no text for {about}{lacking:,} of {counted(account.pictures, 'picture')}, "
            "while words that could be theirs lie unused"
        )
    else:
        return None
    return question(cause, [*rivals, *for_bare], in_use, role)
