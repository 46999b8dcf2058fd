"""The fork server imports this once, so that no process forked from it spends seconds on imports.

Import nothing else from here, and run no model: a fork would lose the threads that this starts.
"""

import gc
import importlib
import pkgutil

import capfilt
from tests import forking

# capfilt and its libraries import these only when they first need them.
LATE_IMPORTS = ["jinja2", "pandas", "pytest", "torch._dynamo", "webdataset"]

gc.disable()
for module in pkgutil.walk_packages(capfilt.__path__, "capfilt."):
    if module.name != "capfilt.__main__":
        importlib.import_module(module.name)
for name in LATE_IMPORTS:
    importlib.import_module(name)
gc.freeze()
gc.enable()
forking.take_shortcuts()
