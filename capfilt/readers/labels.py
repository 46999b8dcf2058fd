"""A table of captions, each marked right or wrong for its image."""

from typing import Any, NamedTuple

from capfilt.errors import UnusableSample, UsageError
from capfilt.io.storage import Location
from capfilt.readers import fields
from capfilt.readers.manifest import Row, read_rows
from capfilt.readers.values.texts import as_text
from capfilt.settings.reading import InputSettings

UNGROUPED = "captions"
# The ways in which JSON, spreadsheets and people write yes and no.
YES, NO = ("true", "yes", "y", "1", "1.0", "wrong"), ("false", "no", "n", "0", "0.0", "right")


class Label(NamedTuple):
    image: str
    caption: str
    wrong: bool
    group: str
    """Captions of one group are rivals, such as the candidates of one captioner."""


def read_labels(file: Location, settings: InputSettings) -> list[Label]:
    if not (info := file.info()) or info.is_folder:
        raise UsageError(f"--labels {file} is no file")
    rows = read_rows(file, settings.changed(image_field="image", text_field="caption"))
    labels = [
        as_label(row, f"row {number} of {file}", settings) for number, row in enumerate(rows, 1)
    ]
    if not labels:
        raise UsageError(f"{file} has no rows")
    return labels


def as_label(row: Row, where: str, settings: InputSettings) -> Label:
    def cell(name: str, default: str = "") -> str:
        value: Any = row[column] if (column := fields.match(row, [name])) else None
        try:
            text = as_text(value, settings.encoding).strip() or default
        except UnusableSample:
            raise UsageError(f"the {name} in {where} is not text") from None
        if not text:
            raise UsageError(f"{where} has no {name}; each row needs image, caption and wrong")
        return text

    if (verdict := cell("wrong").lower()) not in (*YES, *NO):
        raise UsageError(f"wrong is true or false, but {where} has {verdict[:40]!r}")
    return Label(cell("image"), cell("caption"), verdict in YES, cell("group", UNGROUPED))
