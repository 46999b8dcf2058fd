"""What `resolve` hands to `annotate`: the models that a command may load."""

from dataclasses import dataclass, field

from capfilt.backends.base import CaptionerSpec, DescriberSpec, ScorerSpec


@dataclass(frozen=True)
class Models:
    captioner: CaptionerSpec | None = None
    scorer: ScorerSpec | None = None
    describers: dict[str, DescriberSpec] = field(default_factory=dict)
    """By the name of their image pass."""
    judge: ScorerSpec | None = None
    are_loaded: bool = False
    """Whether the calling program holds one of them in memory."""

    @property
    def columns(self) -> list[str]:
        return [name for spec in (self.captioner, self.scorer) if spec for name in spec.columns]
