"""Loads a model through transformers, whole or not at all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from capfilt.backends.base import loaded_once
from capfilt.backends.transformers.quiet import quietly
from capfilt.errors import UsageError, describe
from capfilt.io.hub import ModelFiles

if TYPE_CHECKING:
    from capfilt.backends.runtime import Runtime


@dataclass(frozen=True)
class SavedModel:
    name: str
    files: ModelFiles
    auto_class: str
    """The class of transformers that loads it, such as `AutoModel`."""
    trust_remote_code: bool

    def load(self, runtime: "Runtime", optimize: Callable[[Any], None]) -> Any:
        """`optimize` alters the model once, before anything shares it."""
        import transformers

        from capfilt.backends.runtime import DTYPES

        files = self.files.here()

        def read_weights() -> Any:
            transformers.logging.disable_progress_bar()
            try:
                with quietly():
                    model, report = getattr(transformers, self.auto_class).from_pretrained(
                        files.weights[0].parent,
                        dtype=DTYPES[runtime.precision],
                        trust_remote_code=self.trust_remote_code,
                        output_loading_info=True,
                    )
            except Exception as error:
                raise UsageError(f"can't load {self.name} ({describe(error)[:300]})") from error
            if lacking := sorted(report["missing_keys"]):  # transformers has made them up.
                raise UsageError(
                    f"{self.name} lacks {len(lacking)} weights, such as {lacking[0]}; "
                    "use a complete checkpoint"
                )
            model.to(runtime.device).requires_grad_(False).eval()
            optimize(model)
            return model

        key = files.fingerprint, self.auto_class, runtime.device, runtime.precision
        return loaded_once(key, read_weights)
