"""Asks the selection's own rules, ahead of the models, which of a shard's images are worth them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.io.damage import DamagedFile
from capfilt.io.tables import read_table
from capfilt.pipeline.annotate.item import Item
from capfilt.pipeline.annotate.results import score_rows
from capfilt.pipeline.copies.matching import excluded
from capfilt.records import Shard
from capfilt.rules.columns import LACKS, annotations_with
from capfilt.rules.rules import Verdicts
from capfilt.rules.scores import Mask, with_picture_column
from capfilt.rules.wishes import is_wanted
from capfilt.settings.pictures import BLANK, CHECKS, COPIES
from capfilt.settings.scoring import EXTRA_SCORES
from capfilt.store.corrections import Corrections, read_corrections
from capfilt.store.state import RunDir

Items = Sequence[Item]


class Needs:
    """It may want more than the selection will use, since it sees only a batch, but never less."""

    def __init__(self, run: RunDir, shard: Shard, may_skip: bool, can_score: bool) -> None:
        self.run, self.shard, self.may_skip = run, shard, may_skip
        self.has_captioner = bool(run.captions)
        self.waits_for_scores = self.has_captioner and can_score and run.settings.spares_captions
        self.rules = run.settings.selecting

    def screen(self, items: Items) -> Items:
        """Marks the pictures that a rule drops whatever their texts, and returns the others."""
        rules = self.rules
        is_any_at_risk = rules.min_side or rules.max_aspect or any(map(self.is_blank, items))
        if self.may_skip and items and is_any_at_risk:
            verdicts = self.verdicts(items)
            for item in among(items, verdicts, verdicts.ruled_out):
                item.is_ruled_out = not self.is_kept_by_hand(item)
        for item in self.like_test_set(items) if self.may_skip else ():
            item.is_ruled_out = not self.is_kept_by_hand(item)
        return [item for item in items if not item.is_ruled_out]

    def like_test_set(self, items: Items) -> Items:
        described = {i.image.checksum: own for i in items if (own := i.descriptions.get(COPIES))}
        dropped = excluded(self.run, described)
        return [item for item in items if item.image.checksum in dropped]

    def to_caption(self, items: Items) -> Items:
        if not (items and self.waits_for_scores):
            return items
        verdicts = self.verdicts(items)
        needed = among(items, verdicts, verdicts.lacks_captions())
        # The rules have no use for these, but a person may have kept them all the same.
        unwanted = among(items, verdicts, verdicts.ruled_out | ~verdicts.web)
        needed += filter(self.is_kept_by_hand, unwanted)
        return needed + [item for item in items if item.image.checksum in self.asked_for]

    def is_kept_by_hand(self, item: Item) -> bool:
        return is_wanted(self.corrections, item.image.checksum)

    @cached_property
    def corrections(self) -> Corrections:
        return read_corrections(self.run.root)

    @cached_property
    def asked_for(self) -> set[str]:
        """The pictures whose web text is one repeat too many, which only a selection can tell."""
        with suppress(FileNotFoundError, DamagedFile):
            decisions = self.run.decisions.folder / f"{self.shard.stem}.parquet"
            if self.rules.max_repeats and LACKS in (table := read_table(decisions)[0]).schema.names:
                return set(table["checksum"].filter(pc.is_valid(table[LACKS])).to_pylist())
        return set()

    def is_blank(self, item: Item) -> bool:
        checks = item.descriptions.get(CHECKS)
        return bool(checks and checks[BLANK]) and not self.rules.keep_blank

    def verdicts(self, items: Items) -> Verdicts:
        run = self.run
        rows = [row for item in items for row in score_rows(item, self.has_captioner)]
        numbers = dict.fromkeys([*run.score_names, *EXTRA_SCORES])
        table = pa.Table.from_pylist(rows, annotations_with(numbers))
        positions = [item.image.sample.position for item in items]
        table = with_picture_column(table, BLANK, positions, [self.is_blank(i) for i in items])
        for name in run.settings.picture_scores:  # Taken to pass, since they are not at hand.
            table = with_picture_column(table, name, positions, pa.nulls(len(items), pa.float32()))
        scripts = run.scores.scripts if run.scores else None
        return Verdicts(table, self.rules, scripts, spares_captions=self.waits_for_scores)


def among(items: Items, verdicts: Verdicts, rows: Mask) -> list[Item]:
    positions = set(verdicts.scores.sample[rows].tolist())
    return [item for item in items if item.image.sample.position in positions]
