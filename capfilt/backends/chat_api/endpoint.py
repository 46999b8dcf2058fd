"""A model on a server: where it is, which key it gets, and how it is shown a picture."""

import base64
import io
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from PIL import Image

from capfilt.backends.base import Identity
from capfilt.errors import UsageError
from capfilt.io import images
from capfilt.settings.run import BackendSettings
from capfilt.settings.server import JUDGE_KEY_VARIABLE, KEY_VARIABLE, check_address, request_fields

PREFIX = "openai:"
LONGEST_SIDE = 1024
# The start of what may be a control token of some model, such as `<|im_end|>` or `[/INST]`.
CONTROL_TOKEN = re.compile(r"<(?=[^\s<>]+>)|\[(?=/?[A-Z_]{3,}\])")


def disarmed(text: str) -> str:
    """Put a space into such tokens. A server would act on them even within a user's text."""
    return CONTROL_TOKEN.sub(r"\g<0> ", text)


@dataclass(frozen=True)
class DataUrl:
    """The server's view of an image."""

    longest: int

    def __call__(self, image: Image.Image) -> str:
        image = images.within(image, self.longest)
        image.info.clear()  # The file's comments are not the server's business.
        image.save(encoded := io.BytesIO(), "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"

    def grey(self) -> str:
        """Return a picture that nobody could object to, as large as any that is sent."""
        return self(Image.new("RGB", (self.longest, self.longest), "grey"))


@dataclass(frozen=True)
class Endpoint:
    name: str
    settings: BackendSettings
    is_judge: bool = False

    def check(self) -> None:
        if not find_spec("openai"):
            raise UsageError(
                f"{self.name} needs the openai client; install capfilt's extra `openai`"
            )
        if not self.model:
            raise UsageError(f"name the server's model, as in {PREFIX}MODEL")
        if not self.address:
            raise UsageError(f"{self.name} needs --api-base, such as http://localhost:8000/v1")
        check_address(self.address, self.address_flag, self.key_variable)

    @property
    def model(self) -> str:
        return self.name.removeprefix(PREFIX)

    @property
    def is_second_server(self) -> bool:
        """Whether the judge has a server of its own, which gets nothing meant for the first."""
        return self.is_judge and bool(self.settings.server.judge_api_base)

    @property
    def address(self) -> str:
        server = self.settings.server
        if self.is_second_server:
            return server.judge_api_base
        return server.api_base or os.environ.get("OPENAI_BASE_URL", "")

    @property
    def address_flag(self) -> str:
        return "--judge-api-base" if self.is_second_server else "--api-base"

    @property
    def key_variable(self) -> str:
        return JUDGE_KEY_VARIABLE if self.is_second_server else KEY_VARIABLE

    @property
    def field_flag(self) -> str:
        return "--judge-api-field" if self.is_judge else "--api-field"

    @property
    def fields(self) -> dict[str, Any]:
        """What the user has added to the requests, and as None what they have removed."""
        server = self.settings.server
        given = server.judge_api_field if self.is_judge else server.api_field
        return request_fields(given, self.field_flag)

    @property
    def view(self) -> DataUrl:
        return DataUrl(self.settings.running.image_size or LONGEST_SIDE)

    def identity(self, role: str, settings: dict[str, Any]) -> Identity:
        """The address is left out: the same model gives the same answers on any server."""
        size = {"image_size": self.view.longest}
        fields = {"fields": self.fields} if self.fields else {}
        return Identity([self.name], settings | size | fields, {role: {"name": self.name} | size})
