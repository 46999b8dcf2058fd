"""The fork server imports this once, so that no process forked from it spends seconds on imports.

Run no model here: a fork would lose the threads that it starts.
"""

import gc
import importlib
import pkgutil

from PIL import Image

import capfilt
from capfilt.cli import main
from capfilt.reporting import page
from tests import forking

# capfilt and its libraries import these only when they first need them.
LATE_IMPORTS = ["pandas", "pillow_heif", "pydantic.main", "pytest", "torch._dynamo", "webdataset"]

gc.disable()
for module in pkgutil.walk_packages(capfilt.__path__, "capfilt."):
    if module.name != "capfilt.__main__":
        importlib.import_module(module.name)
for name in LATE_IMPORTS:
    importlib.import_module(name)
page.template()
Image.preinit()
main.parser().commands["run"].make_context("run", ["data", "-o", "run"])  # Typer prepares flags.
gc.freeze()
gc.enable()
forking.take_shortcuts()
