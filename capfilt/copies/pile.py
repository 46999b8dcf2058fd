"""Many pictures' descriptions, kept in temporary files and fetched by their row numbers."""

import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.copies.descriptor import DIMENSIONS, SKETCH_SIDE, WINDOWS

Rows = NDArray[np.int64]
Records = NDArray[Any]

RECORD = np.dtype(
    [
        ("checksum", "S32"),
        ("vectors", np.int8, (len(WINDOWS), DIMENSIONS)),
        ("sketch", np.int8, (SKETCH_SIDE, SKETCH_SIDE)),
        ("size", np.int32, 2),
        ("thumbnail_start", np.int64),
        ("thumbnail_length", np.int64),
    ]
)


def described(table: pa.Table) -> pa.Table:
    """Leave out the pictures that are blank or unusable."""
    return table.filter(pc.is_valid(table["vectors"]))


class Spool:
    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> None:
        self._file.seek(self.size)
        rest = memoryview(data)
        while rest:  # A disk that is nearly full takes only a part, and then raises.
            rest = rest[self._file.write(rest) :]
        self.size += len(data)

    def read(self, starts: Iterable[int], length: int) -> bytes:
        pieces = []
        with self._lock:
            for start in starts:
                self._file.seek(start)
                pieces.append(self._file.read(length))
        return b"".join(pieces)


class Pile:
    def __init__(self, tables: Iterable[pa.Table]) -> None:
        """Rows are numbered through the tables' `described` pictures, in order."""
        self._records, self._thumbnails = Spool(), Spool()
        files = np.frombuffer(b"".join(self._add(described(table)) for table in tables), "S16")
        self.count = len(files)
        self.distinct: Rows = np.sort(np.unique(files, return_index=True)[1])
        """The first row of each file."""

    def _add(self, table: pa.Table) -> bytes:
        """Store a table's pictures, and return their checksums, joined."""
        records, checksums = np.zeros(len(table), RECORD), table["checksum"].to_pylist()
        records["checksum"] = checksums
        for name in "vectors", "sketch":
            values = np.frombuffer(b"".join(table[name].to_pylist()), np.int8)
            records[name] = values.reshape(records[name].shape)
        records["size"] = np.transpose([table["content_width"], table["content_height"]])
        lengths = records["thumbnail_length"] = pc.binary_length(table["thumbnail"]).to_numpy()
        records["thumbnail_start"] = self._thumbnails.size + lengths.cumsum() - lengths
        self._thumbnails.append(b"".join(table["thumbnail"].to_pylist()))
        self._records.append(records.tobytes())
        return bytes.fromhex("".join(checksums))

    def __getitem__(self, rows: Rows) -> Records:
        starts = (rows * RECORD.itemsize).tolist()
        return np.frombuffer(self._records.read(starts, RECORD.itemsize), RECORD)

    def thumbnail(self, record: Records) -> bytes:
        start, length = int(record["thumbnail_start"]), int(record["thumbnail_length"])
        return self._thumbnails.read([start], length)
