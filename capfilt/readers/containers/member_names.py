"""Names for a sample's extra files in a tar. They come from the input, so they may be anything."""

import re
from collections.abc import Collection
from itertools import chain, count

OWN_FIELDS = ("jpg", "txt", "json")
UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|[. ]$|^$')
LONGEST_BYTES = 200  # With the key in front, the name must still be short enough for a file system.


def safe_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to a suffix that holds no path, and differs from the others even ignoring
    case."""
    taken, chosen = set(OWN_FIELDS), {}
    # Good names come first, so that a repaired one never displaces them.
    for name in sorted(names, key=lambda name: name != repaired(name) or is_reserved(name)):
        base = repaired(name)
        plain = [] if is_reserved(base) else [base]
        options = chain(plain, [f"source.{base}"], (f"source{n}.{base}" for n in count(2)))
        chosen[name] = next(option for option in options if option.casefold() not in taken)
        taken.add(chosen[name].casefold())
    return {name: chosen[name] for name in names}


def repaired(name: str) -> str:
    return UNSAFE.sub("_", name).encode()[-LONGEST_BYTES:].decode(errors="ignore")


def is_reserved(name: str) -> bool:
    """webdataset's reader adds `__key__`, `__url__` and the like, and refuses a second."""
    return name.casefold() in OWN_FIELDS or (name.startswith("__") and name.endswith("__"))
