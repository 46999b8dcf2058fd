"""Says how a run's files differ from their record."""

import difflib
import json

# The last digits differ between processors, and the embeddings have only fp16's precision.
TOLERANCE = 0.001
# It is measured on pictures that this machine's JPEG encoder wrote.
SHARPNESS_TOLERANCE = 0.02


def with_recorded_numbers(found, recorded, tolerance=TOLERANCE):
    """Return `found`, with the recorded number in place of each that is close to it."""
    match found, recorded:
        case float(), float() if abs(found - recorded) <= tolerance:
            return recorded
        case dict(), dict():
            return {
                key: with_recorded_numbers(
                    value,
                    recorded.get(key),
                    SHARPNESS_TOLERANCE if key == "sharpness" else TOLERANCE,
                )
                for key, value in found.items()
            }
        case list(), list():
            return [*map(with_recorded_numbers, found, recorded), *found[len(recorded) :]]
    return found


def without_new_settings(found, recorded):
    """A setting that is newer than the record is no difference in itself."""
    files = {}
    for name, content in found.items():
        if isinstance(content, dict) and "settings" in content and name in recorded:
            known = recorded[name]["settings"]
            content = content | {
                "settings": {k: v for k, v in content["settings"].items() if k in known}
            }
        files[name] = content
    return files


def lines(value, place=""):
    """Yield a line for each row or setting, which begins with the file and field that it is in."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from lines(value[key], f"{place}{key}: ")
    else:
        for item in value if isinstance(value, list) and value else [value]:
            yield place + json.dumps(item, ensure_ascii=False, sort_keys=True)
        if isinstance(value, list):
            yield f"{place}{len(value)} in all"


def differences(found, recorded):
    """Return a diff, which is empty if the two agree."""
    found = without_new_settings(found, recorded)
    before, after = lines(recorded), lines(with_recorded_numbers(found, recorded))
    diff = difflib.unified_diff(list(before), list(after), "recorded", "now", n=0, lineterm="")
    return "\n".join(line for line in diff if not line.startswith("@@"))
