"""What the page's routes and the API have in common: size limits, and the options that a request may set."""

import dataclasses
import io
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from starlette.requests import Request
from starlette.types import Message

from jaxstyle.batch.targets import OutputOptions
from jaxstyle.controls import Controls, ControlValue
from jaxstyle.errors import InputError
from jaxstyle.options import About, get_options
from jaxstyle.studio.errors import RequestError

MAX_REQUEST_BYTES = 64 * 2**20


@dataclasses.dataclass(frozen=True)
class ResponseOptions(OutputOptions):
    format: Annotated[Literal["png", "jpg", "webp", "avif", "tif"], About("of the result")] = "png"

    def encode_result(self, result: np.ndarray, content: bytes, format: str) -> bytes:
        self.write(buffer := io.BytesIO(), result, content, format)
        return buffer.getvalue()


@dataclasses.dataclass(frozen=True)
class _MaskOptions:
    detail_mask: Annotated[Literal["auto", "none"], About("white keeps the detail; auto detects faces")] = "auto"


# The tile size decides the server's memory use, so a client does not set it.
_CONTROLS = {name: option for name, option in get_options(Controls).items() if name != "tile"}
OPTIONS = _CONTROLS | get_options(_MaskOptions) | get_options(ResponseOptions)


def validate_options(values: Mapping[str, object]) -> tuple[dict[str, ControlValue], ResponseOptions]:
    """Returns the keywords for `Stylizer`, and the options of the written file."""
    for name in values.keys() - OPTIONS.keys():
        raise InputError(f"there is no field named {name!r}", parameter=name)
    if values.get("branch") == "all":
        raise InputError("branch must name one output, got 'all'", parameter="branch")
    keywords = {name: OPTIONS[name].validate(value) for name, value in values.items()}
    output = ResponseOptions(**{name: keywords.pop(name) for name in get_options(ResponseOptions) if name in keywords})
    return keywords, output


def limit_body(request: Request, max_bytes: int) -> Request:
    """Returns a request whose body raises a 413 error past `max_bytes`. Starlette's own limit answers in plain text."""
    declared_bytes, received_bytes = int(request.headers.get("content-length", 0)), 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        if declared_bytes <= max_bytes:
            message = await request.receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes <= max_bytes:
                return message
        raise RequestError(413, f"the request is larger than the limit of {max_bytes} bytes")

    return Request(request.scope, receive_message)
