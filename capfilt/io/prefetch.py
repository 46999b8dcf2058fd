"""Decodes images on threads, ahead of the model. Pillow and torch both release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from capfilt.errors import UnusableSample
from capfilt.io import images
from capfilt.records import Sample

T = TypeVar("T")
Result = TypeVar("Result")

THREADS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True)
class Decoded:
    sample: Sample
    """Without its bytes, and with a problem if they were no image."""
    checksum: str | None
    width: int | None = None
    height: int | None = None
    pixels: dict[int, images.Pixels] = field(default_factory=dict)
    """By image size: a captioner and a filter may differ in it."""


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def decode(sample: Sample, sizes: Collection[int], max_pixels: int) -> Decoded:
    light = replace(sample, image=None, extras={})
    if sample.image is None:
        return Decoded(light, None)
    checksum = images.checksum(sample.image)
    if sample.problem:
        return Decoded(light, checksum)
    try:
        image = images.decode(sample.image, max_pixels)
    except UnusableSample as unusable:
        return Decoded(replace(light, problem=unusable.reason), checksum)
    return Decoded(
        light, checksum, *image.size, {size: images.squash(image, size) for size in sizes}
    )


def decoded_batches(
    samples: Iterable[Sample],
    sizes: Collection[int],
    max_pixels: int,
    batch_size: int,
    threads: int = THREADS,
) -> Iterator[list[Decoded]]:
    """Batches in input order. While the caller works on one, the next is being decoded."""
    work = partial(decode, sizes=sizes, max_pixels=max_pixels)
    return batched(map_ahead(work, samples, batch_size, threads), batch_size)


def map_ahead(
    work: Callable[[T], Result], items: Iterable[T], lead: int, threads: int = THREADS
) -> Iterator[Result]:
    """In order, and never more than `lead` items ahead of the caller."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > lead:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


class Ahead(Generic[T]):
    """Makes each item on a thread before it is asked for, the first one at once."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items, self._thread = items, ThreadPoolExecutor(1)
        self._next = self._thread.submit(next, items, None)

    def __iter__(self) -> Iterator[T]:
        while (item := self._next.result()) is not None:
            self._next = self._thread.submit(next, self._items, None)
            yield item

    def close(self) -> None:
        self._thread.shutdown(wait=False)
