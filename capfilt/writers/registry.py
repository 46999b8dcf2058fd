"""Which writer makes which format."""

from capfilt.settings.exporting import Format
from capfilt.writers.base import Writer
from capfilt.writers.blip_json import BlipJsonWriter
from capfilt.writers.datacomp import DataCompWriter
from capfilt.writers.embeddings import EmbeddingsWriter
from capfilt.writers.folder import FolderWriter
from capfilt.writers.parquet import ParquetWriter
from capfilt.writers.webdataset import WebDatasetWriter

WRITERS: dict[Format, type[Writer]] = {
    "webdataset": WebDatasetWriter,
    "parquet": ParquetWriter,
    "folder": FolderWriter,
    "blip-json": BlipJsonWriter,
    "datacomp": DataCompWriter,
    "embeddings": EmbeddingsWriter,
}
