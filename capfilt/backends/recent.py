"""Remembers the models' results for recent texts, since web texts repeat their boilerplate."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

# This many of SigLIP's vectors take 13 MB.
MOST_RESULTS = 4096


class RecentTexts:
    """A worker keeps one cache for each shard. A result's last digits may depend on its batch, so
    reusing one from another shard would make a resumed run differ from an unbroken one."""

    def __init__(self) -> None:
        self._results: LRUCache[tuple[Hashable, str], Any] = LRUCache(MOST_RESULTS)

    def each(
        self, model: Hashable, texts: Sequence[str], compute: Callable[[list[str]], Iterable[T]]
    ) -> list[T]:
        """Return a result for each text. `compute` gets the texts that are new to `model`, once
        each."""
        known = self._results
        found = {text: known[model, text] for text in texts if (model, text) in known}
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            for text, result in zip(new, compute(new), strict=True):
                found[text] = known[model, text] = result
        return [found[text] for text in texts]
