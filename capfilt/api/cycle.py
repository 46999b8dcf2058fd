"""The bootstrap: pretrain, fine-tune, clean, pretrain again, and compare."""

from dataclasses import asdict, dataclass
from typing import Any

from capfilt.api import cleaning, measuring, training
from capfilt.blip import finding
from capfilt.errors import CapfiltError, UsageError
from capfilt.io.damage import recalled
from capfilt.io.storage import Location
from capfilt.pipeline.summary import Summary
from capfilt.progress import SILENT, Progress
from capfilt.readers.reading import open_dataset
from capfilt.readers.splits import training_part
from capfilt.records import fingerprint
from capfilt.settings.group import AUTO, PathLike, SettingsGroup
from capfilt.settings.measuring import CaptionEvalSettings, RetrievalEvalSettings
from capfilt.settings.reading import HumanSettings
from capfilt.settings.recipes import read_recipe
from capfilt.settings.run import Settings
from capfilt.settings.running import ModelSettings
from capfilt.settings.training import (
    BootstrapSettings,
    CaptionerTuningSettings,
    FilterTuningSettings,
    PretrainSettings,
)

FORMAT_VERSION = 1
# The recipe's tables.
STEPS: dict[str, type[SettingsGroup]] = {
    "pretrain": PretrainSettings,
    "captioner": CaptionerTuningSettings,
    "filter": FilterTuningSettings,
    "clean": Settings,
    "eval_retrieval": RetrievalEvalSettings,
    "eval_caption": CaptionEvalSettings,
}


@dataclass(frozen=True)
class Bootstrap:
    format_version: int
    before: dict[str, float]
    """Retrieval recalls, BLEU-4 and CIDEr of the model pretrained on the data as it came."""
    after: dict[str, float]
    texts_read: dict[str, int]
    """The texts that the cleaning step judged, by source."""
    texts_kept: dict[str, int]


class Cycle:
    """The steps of a bootstrap. Each writes to a separate folder, and resumes from there."""

    def __init__(
        self, root: Location, recipe: dict[str, Any], options: Any, progress: Progress = SILENT
    ) -> None:
        self.root, self.progress = root, progress
        tables = {name: recipe[name] for name in STEPS if isinstance(recipe.get(name), dict)}
        shared = {name: value for name, value in recipe.items() if name not in tables}
        self.settings = BootstrapSettings.build(shared, options)
        if not root.is_local:
            raise UsageError(f"models load from local folders only, so -o can't be {root}")
        self.steps = {name: self.options(name, tables.get(name, {})) for name in STEPS}
        if self.steps["pretrain"].get("architecture") == "albef":
            raise UsageError("ALBEF has no decoder to write captions with; bootstrap a BLIP")
        clean = Settings.build(self.steps["clean"])
        if (
            clean.exporting.text_only
            or clean.trusted.human
            or "webdataset" not in clean.exporting.format
        ):
            raise UsageError(
                "in [clean]: the second pretraining reads webdataset with images, and adds the "
                "trusted set itself; keep that format, and leave out text-only and human"
            )

    def options(self, step: str, table: dict[str, Any]) -> dict[str, Any]:
        """Check and return a step's options. Its table overrides what the cycle passes on."""
        settings, kind = self.settings, STEPS[step]
        trusted = {"text_field": settings.human_text_field, "image_root": settings.human_image_root}
        web = {"text_field": settings.text_field}
        data = {
            "pretrain": web | settings.to(HumanSettings).flat(),
            "captioner": trusted | {"captioner": self.folder("before")},
            "filter": trusted | {"captioner": self.folder("before")},
            "clean": web | {role: self.folder(role) for role in ("captioner", "filter")},
        }.get(step, {"text_field": settings.test_text_field})
        common = {
            "device": settings.device,
            "seed": settings.seed,
            "feature_cache": settings.feature_cache,
        }
        known = kind.names()
        options = {name: value for name, value in common.items() if name in known} | data | table
        try:
            kind.build(options)
        except UsageError as error:
            raise UsageError(f"in [{step.replace('_', '-')}]: {error}") from None
        return options

    def folder(self, name: str) -> str:
        return (self.root / name).url

    def check_data(self) -> None:
        """A mistake in the test set should not show only after days of training."""
        open_dataset(
            self.settings.test, RetrievalEvalSettings(**self.steps["eval_retrieval"]), "test"
        )

    def pretrain(self, name: str, cleaned: str | None = None) -> None:
        """Pretrain on the trusted set and the web data, or the output of the run `cleaned`."""
        options, inputs = self.steps["pretrain"], self.settings.web
        if cleaned:
            options = options | {"text_field": AUTO, "image_field": AUTO}
            if weights := options.get("input_weight"):  # The web inputs have become one.
                options["input_weight"] = [sum(weights[:-1]), weights[-1]]
            inputs = (training_part(self.root / cleaned / "webdataset"),)
        training.pretrain(inputs, self.folder(name), progress=self.progress, **options)

    def finetune(self) -> None:
        human, progress, steps = self.settings.human, self.progress, self.steps
        training.finetune_captioner(
            human, self.folder("captioner"), progress=progress, **steps["captioner"]
        )
        training.finetune_filter(human, self.folder("filter"), progress=progress, **steps["filter"])

    def clean(self, name: str, **changes: Any) -> Summary:
        options = self.steps["clean"] | changes
        summary = cleaning.run(
            self.settings.web, self.folder(name), progress=self.progress, **options
        )
        if not summary.complete:
            raise CapfiltError(f"some shards failed; `capfilt status {self.folder(name)}` says why")
        if not summary.pairs_written:
            raise CapfiltError("the filter kept nothing; lower the threshold in [clean]")
        return summary

    def evaluate(self, name: str) -> dict[str, float]:
        folder, test = self.folder(name), self.settings.test
        retrieval: dict[str, Any] = self.steps["eval_retrieval"] | {"filter": folder}
        caption: dict[str, Any] = self.steps["eval_caption"] | {"captioner": folder}
        shards = open_dataset(test, RetrievalEvalSettings(**retrieval))
        models = finding.find_filter(folder).digest, finding.find_captioner(folder).digest
        state = fingerprint(models, retrieval, caption, [(s.url, s.version) for s in shards])
        if not recalled(saved := self.root / "work" / f"{name}-{state}.json", dict):
            recall = measuring.eval_retrieval(test, progress=self.progress, **retrieval).recall
            written = measuring.eval_caption(test, progress=self.progress, **caption)
            saved.write_json(recall | {"BLEU-4": written.bleu4, "CIDEr": written.cider})
        return saved.read_json()


def bootstrap(
    output: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Bootstrap:
    """Run the whole cycle. Under `torchrun`, the first process alone cleans and evaluates."""
    cycle = Cycle(Location.of(output), read_recipe(config), options, progress)
    from capfilt.evaluate.caption import require_scorers
    from capfilt.train.ranks import joined

    require_scorers()
    cycle.check_data()
    with joined(ModelSettings(device=cycle.settings.device)) as (ranks, _):
        cycle.pretrain("before")
        cycle.finetune()
        summary = ranks.by_first(lambda: cycle.clean("clean"))
        cycle.pretrain("after", cleaned="clean")

        def conclude() -> Bootstrap:
            figures = cycle.evaluate("before"), cycle.evaluate("after")
            result = Bootstrap(FORMAT_VERSION, *figures, summary.texts_judged, summary.texts_kept)
            (cycle.root / "bootstrap.json").write_json(asdict(result))
            return result

        return ranks.by_first(conclude)
