"""For pictures with no text: finds what looks like their captions, and says how to use it."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from capfilt.errors import CapfiltError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import fields, manifest, parquet, paths
from capfilt.readers.containers import entry_files, zips
from capfilt.readers.containers.columns import holds_text
from capfilt.readers.grouping import prefixes, stem, suffix
from capfilt.records import ListedFile
from capfilt.settings.reading import InputSettings

WORD = r"(?:caption|label|annotation|text|txt|tag|prompt|description|metadata)s?"
CAPTION_WORD = re.compile(rf"(?i)(?:[a-z\d]+[-_ ])?{WORD}|{WORD}[-_ ][a-z\d]+")
CAPTION_ENDING = re.compile(rf"(?i)[-_ ]{WORD}$")
TABLE_SUFFIXES = (*manifest.SUFFIXES, ".parquet", ".txt", ".token")
SPREADSHEETS = (".xlsx", ".xls", ".ods")
CELL = re.compile(r"""[^\t\r\n,;|"#]+""")
PROSE = re.compile(r"[^\W\d_]{2} [^\W\d_]|[^\W\x00-\u2e7f]{4}")
LEVELS_ABOVE = 2
MOST_FILES, MOST_TRIED, MOST_SAID = 5000, 20, 3
TABLE_START, SIDECAR_START, TABLE_ROWS = 2**20, 2**10, 5000


class Nearby:
    def __init__(self, settings: InputSettings) -> None:
        self.settings, self.files = settings, entry_files.Files()
        self.listing = cache(Location.children)

    def advice(
        self, source: Location, pictures: Collection[str], unused: Iterable[ListedFile]
    ) -> list[str]:
        """Say how to use the captions that these `pictures` seem to have. `source` is a folder or
        an archive, the pictures' paths lead through it, and `unused` are its files that belong to
        no sample."""
        files = {entry_files.path_of(file): file for file in (*unused, *self.around(source))}
        others = {p: file for p, file in files.items() if suffix(p) not in images.SUFFIXES}
        by_stem = {stem(name_of(path)): path for path in pictures}
        said = [*self.on_sidecars(by_stem, others), *self.on_tables(source, by_stem, others)]
        return said[:MOST_SAID]

    def around(self, source: Location) -> Iterator[ListedFile]:
        """Yield the tables in the folders above `source`, and the files in folders such as
        `../captions`."""
        above = source
        for _ in range(0 if source.is_http else LEVELS_ABOVE):
            above = above.parent
            if not can_be_listed(above):
                return
            with suppress(OSError):
                yield from (info.listed() for info in self.candidates_in(above, source))

    def candidates_in(self, folder: Location, source: Location) -> Iterator[FileInfo]:
        children = self.listing(folder)
        pictures = {stem(name) for name in children if suffix(name) in images.SUFFIXES}
        for name, info in children.items():
            if paths.is_hidden(name) or info.is_special:
                continue
            if not info.is_folder:
                if name.lower().endswith(TABLE_SUFFIXES) and stem(name) not in pictures:
                    yield info
            elif CAPTION_WORD.fullmatch(name) and not source.is_within(info.location):
                inside = islice(paths.walk(info.location, None), MOST_FILES)
                yield from (file for file in inside if not file.is_folder)

    def on_sidecars(self, by_stem: dict[str, str], files: dict[str, ListedFile]) -> Iterator[str]:
        kinds: dict[tuple[bool, str], list[tuple[str, str]]] = {}
        for path in files:
            name = name_of(path)
            stems = (*prefixes(name), CAPTION_ENDING.sub("", stem(name)))
            if picture_stem := next((each for each in stems if each in by_stem), None):
                is_beside = path.removesuffix(name) + picture_stem == stem(by_stem[picture_stem])
                kinds.setdefault((is_beside, name[len(picture_stem) :]), []).append(
                    (path, by_stem[picture_stem])
                )
        for (is_beside, ending), pairs in islice(kinds.items(), MOST_TRIED):
            path, picture = pairs[0]
            if not any(self.is_caption(files[each]) for each, _ in pairs[:MOST_SAID]):
                continue
            if is_beside and ending.startswith("."):
                remedy = f"set --text-field {ending[1:]}"
            else:
                kept = suffix(path) if suffix(path) in fields.SIDECARS else "txt"
                remedy = f"put each such file beside its picture, as {stem(picture)}.{kept}"
            yield f"{path} looks like the caption of {name_of(picture)}; {remedy}"

    def is_caption(self, file: ListedFile) -> bool:
        """Whether a file looks like a caption, and not like XML, latents or YOLO's boxes."""
        text = self.start_of(file, SIDECAR_START).strip()
        if text.startswith(("{", "[")):
            return has_text_field(CELL.findall(text))
        is_text = "\0" not in text and not text.startswith("<")
        return is_text and 2 * sum(map(str.isalpha, text)) > len(text)

    def on_tables(
        self, source: Location, by_stem: dict[str, str], files: dict[str, ListedFile]
    ) -> Iterator[str]:
        largest = sorted(files, key=lambda path: -files[path][1])
        tables = [path for path in largest if path.lower().endswith(TABLE_SUFFIXES)]
        likely = [path for path in tables if "caption" in name_of(path).lower()]
        # Try the likely tables first, since COCO's `instances` name the same pictures.
        for tried in (likely, tables):
            advice = [
                how_to_use(path, files[path], root, source)
                for path in tried[:MOST_TRIED]
                if stem(name_of(path)) not in by_stem
                and (root := self.image_root(files[path], by_stem))
            ]
            if advice:
                yield from advice
                return
        for path in files:
            if path.lower().endswith(SPREADSHEETS):
                yield f"if {path} has their captions, save it as CSV, and give that as an input"

    def image_root(self, file: ListedFile, by_stem: dict[str, str]) -> str | None:
        """If the file is a table of these pictures' captions, return the folder that its paths
        start from."""
        cells = self.first_cells(file)
        if not (has_text_field(cells) or any(map(PROSE.search, cells))):
            return None
        for cell in cells:
            path = cell.replace("\\", "/").removeprefix("./")
            name = name_of(path)
            if picture := by_stem.get(stem(name) if suffix(name) in images.SUFFIXES else name):
                if name.isdigit() and not has_text_field(cells):
                    continue  # A bare number may match a picture's name by chance.
                depth = path.count("/") + 1 if stem(picture).endswith(stem(path) or path) else 1
                return picture.rsplit("/", depth)[0]
        return None

    def first_cells(self, file: ListedFile) -> list[str]:
        with suppress(CapfiltError, OSError):
            location = self.files.location(file, TABLE_START)
            if suffix(location.name) == "parquet":
                return first_strings(location)
            if suffix(location.name) != "txt" or manifest.is_table(location, self.settings):
                text = self.start_of(file, TABLE_START).replace("\0", "")  # UTF-16 has NULs.
                return [cell.strip() for cell in CELL.findall(text)]
        return []

    def start_of(self, file: ListedFile, size: int) -> str:
        with suppress(CapfiltError, OSError, UnicodeError):
            data = self.files.start_of(file, size)
            return data.decode(self.settings.encoding, "replace").lstrip("\ufeff\ufffd")
        return ""


def first_strings(table: Location) -> list[str]:
    with parquet.opened(table) as file:
        names = [column.name for column in file.schema_arrow if holds_text(column.type)]
        batches = islice(file.iter_batches(TABLE_ROWS, columns=names), 1)
        cells = (
            cell for batch in batches for column in batch.to_pydict().values() for cell in column
        )
        return [*names, *(cell for cell in cells if isinstance(cell, str))]


def can_be_listed(folder: Location) -> bool:
    """Nothing can be listed above a bucket, or above the Hub's `datasets/owner/name`."""
    steps = folder.url.partition("://")[2].split("/")
    is_local = folder.url.startswith("/") or folder.url[1:2] == ":"
    return is_local or (all(steps) and len(steps) >= (3 if folder.protocol == "hf" else 1))


def how_to_use(table: str, file: ListedFile, root: str, source: Location) -> str:
    if zips.member_name(file) is not None:
        remedy = "unzip that file, and name it as an input together with the zip"
    elif (info := source.info()) and not info.is_folder:
        remedy = f"name it as an input together with {source.name}"
    else:
        flag = "" if root == table.rpartition("/")[0] else f", with --image-root {root}"
        remedy = f"give it as the input{flag}"
    return f"{table} looks like a table of their captions; {remedy}"


def has_text_field(cells: Iterable[str]) -> bool:
    return bool(fields.match(cells, fields.TEXT_FIELDS))


def name_of(path: str) -> str:
    return path.rpartition("/")[2]
