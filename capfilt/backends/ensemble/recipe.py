"""`ensemble.json`: the two models of an ensemble, and the weights of their signals."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from capfilt.backends.ensemble.cues import CUES
from capfilt.errors import UsageError, describe
from capfilt.io.storage import Location
from capfilt.settings.scoring import ENSEMBLE

FORMAT_VERSION = 1
FILE = "ensemble.json"
BIAS = "bias"
SIGNALS = ("itc", "blip_itm", "log_probability", "prior", "counts", "word_pieces")
# The column for the lowest margin among the pieces of a long text.
WORST_PIECE = "worst_piece"

# Each kind of text has its own weights. SigLIP's cosines run higher for Chinese than for other
# languages, whatever the picture. `blip` is a caption written by the ITM model's backbone, the
# captioner that the weights were fitted to. `sentence` is an English sentence of another
# captioner's long caption; an ensemble without such weights judges it as `english`.
TextKind = Literal["english", "chinese", "foreign", "blip", "sentence"]


@dataclass(frozen=True)
class Recipe:
    itm: str
    contrastive: str
    weights: dict[TextKind, dict[str, float]]
    """A text's margin is its kind's `bias`, plus each of its signals times that signal's weight."""

    def margin(self, kind: TextKind, signals: dict[str, float]) -> float:
        known = signals | {BIAS: 1.0}
        return sum(weight * known.get(name, 0) for name, weight in self.weights[kind].items())

    def save(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        Location.of(folder / FILE).write_bytes(f"{json.dumps(content, indent=2)}\n".encode())


def folder_of(name: str) -> Path:
    return Path(__file__).parent if name == ENSEMBLE else Path(name).expanduser().resolve()


def is_ensemble(name: str) -> bool:
    return (folder_of(name) / FILE).is_file()


def read_recipe(name: str) -> Recipe:
    """Read an ensemble's file. A model's relative path starts at the file's folder."""
    folder = folder_of(name)
    try:
        content = json.loads((folder / FILE).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{name} was made by a newer capfilt; upgrade to load it")
        itm, contrastive = (
            str(folder / model) if (folder / model).is_dir() else model
            for model in (content["itm"], content["contrastive"])
        )
        given = content["weights"]
        kinds = [kind for kind in get_args(TextKind) if kind != "sentence" or kind in given]
        weights = {kind: checked_weights(given[kind]) for kind in kinds}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder / FILE} is no ensemble ({describe(error)})") from error
    return Recipe(itm, contrastive, weights)


def checked_weights(weights: dict[str, Any]) -> dict[str, float]:
    if unknown := weights.keys() - {BIAS, *SIGNALS, *CUES}:
        raise ValueError(f"there is no signal {min(unknown)}")
    return {name: float(weight) for name, weight in weights.items()}
