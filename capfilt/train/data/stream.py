"""An endless stream of shuffled pairs, which can be resumed at any point.

A source's shards are read a few at a time, in turns. A turn depends only on the seed and its
number, so resuming rereads at most one turn, and a checkpoint needs no shuffle buffer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from typing import NamedTuple

from capfilt.errors import CapfiltError
from capfilt.records import Shard
from capfilt.train.data.corpus import Pair
from capfilt.train.ranks import Ranks

SHARDS_PER_TURN = 8


class Cursor(NamedTuple):
    turn: int = 0
    taken: int = 0
    """The number of pairs taken in this turn."""
    total: int = 0


Position = tuple[Cursor, ...]


@dataclass(frozen=True)
class Source:
    sizes: Mapping[Shard, int]
    """An upper bound on each shard's pairs."""
    read: Callable[[Shard], Iterator[Pair]]
    buffer: int
    seed: str
    ranks: Ranks

    def onward(self, start: Cursor) -> Iterator[tuple[Cursor, Pair]]:
        total, last_fruitful = count(start.total + 1), start.turn
        for turn in count(start.turn):
            skipped = start.taken if turn == start.turn else 0
            for taken, pair in islice(enumerate(self.turn(turn), start=1), skipped, None):
                last_fruitful = turn
                yield Cursor(turn, taken, next(total)), pair
            if turn - last_fruitful > 2 * len(self.sizes):
                raise CapfiltError("an input has too few usable pairs; `capfilt inspect` shows why")

    def turn(self, number: int) -> Iterator[Pair]:
        """Yield one turn's pairs. With enough shards, each process reads different ones. Otherwise
        all processes read every shard, and deal out the pairs."""
        rank, ranks = self.ranks.rank, self.ranks.count
        plenty = len(self.sizes) >= SHARDS_PER_TURN * ranks
        assigned = range(rank, len(self.sizes), ranks) if plenty else range(len(self.sizes))
        turns = -(-len(assigned) // SHARDS_PER_TURN)
        epoch, turn = divmod(number, turns)
        order = Random(f"{self.seed} {epoch}").sample(list(self.sizes), len(self.sizes))
        rng = Random(f"{self.seed} {epoch} {turn}")
        pairs = shuffled(
            self.interleaved([order[i] for i in assigned[turn::turns]], rng), self.buffer, rng
        )
        return pairs if plenty else islice(pairs, rank, None, ranks)

    def interleaved(self, shards: list[Shard], rng: Random) -> Iterator[Pair]:
        """Mix the shards' pairs, at paces that make the shards end together."""
        readers, left = [self.read(shard) for shard in shards], [self.sizes[s] for s in shards]
        for _ in range(sum(left)):
            [chosen] = rng.choices(range(len(shards)), left)
            left[chosen] -= 1
            yield from islice(readers[chosen], 1)


def shuffled(pairs: Iterable[Pair], size: int, rng: Random) -> Iterator[Pair]:
    held: list[Pair] = []
    for pair in pairs:
        if len(held) < size:
            held.append(pair)
        else:
            yield held[slot := rng.randrange(size)]
            held[slot] = pair
    yield from rng.sample(held, len(held))


def mixed(
    sources: Sequence[Source], weights: Sequence[float], start: Position
) -> Iterator[tuple[Position, Pair]]:
    """Each pair, with the position after it. The source furthest behind its weight goes next."""
    streams = [source.onward(cursor) for source, cursor in zip(sources, start, strict=True)]
    cursors = list(start)
    while True:
        chosen = min(range(len(streams)), key=lambda i: (cursors[i].total + 0.5) / weights[i])
        cursors[chosen], pair = next(streams[chosen])
        yield tuple(cursors), pair
