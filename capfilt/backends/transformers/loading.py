"""Loads a model through transformers, whole or not at all."""

from dataclasses import replace
from typing import Any

import transformers

from capfilt.backends.base import loaded_once
from capfilt.backends.runtime import DTYPES, Runtime
from capfilt.backends.transformers.specs import TransformersSpec
from capfilt.errors import UsageError, describe


def runtime_of(spec: TransformersSpec, device: str | None) -> Runtime:
    runtime = spec.runtime(device)
    return replace(runtime, precision="fp32") if runtime.precision == "int8" else runtime


def load_model(spec: TransformersSpec, auto_class: str, runtime: Runtime) -> Any:
    files = spec.files.here()

    def load() -> Any:
        transformers.logging.disable_progress_bar()
        try:
            model, report = getattr(transformers, auto_class).from_pretrained(
                files.weights[0].parent,
                dtype=DTYPES[runtime.precision],
                trust_remote_code=spec.trusted,
                output_loading_info=True,
            )
        except Exception as error:
            raise UsageError(f"can't load {spec.name} ({describe(error)[:300]})") from error
        if lacking := sorted(report["missing_keys"]):  # transformers has made them up.
            raise UsageError(
                f"{spec.name} lacks {len(lacking)} weights, such as {lacking[0]}; "
                "use a complete checkpoint"
            )
        return model.to(runtime.device).requires_grad_(False).eval()

    return loaded_once((files.fingerprint, auto_class, runtime.device, runtime.precision), load)
