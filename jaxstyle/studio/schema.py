"""The parsing and the JSON schema of each option, for the API and the page's form, from the list of controls."""

import contextlib
import math
from collections.abc import Iterable, Sequence

from jaxstyle import InputError, __version__
from jaxstyle.options import Option
from jaxstyle.studio.request import MAX_REQUEST_BYTES, OPTIONS

MEDIA_TYPES = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "webp": "image/webp",
    "avif": "image/avif",
    "tif": "image/tiff",
}
_FILE = {"type": "string", "format": "binary"}
FILE_FIELDS = {
    "content": _FILE | {"description": "the image to stylize"},
    "style": {"type": "array", "items": _FILE, "description": "one style, or several to mix; none for a CTDP model"},
    "mask": {"type": "array", "items": _FILE, "description": "one for each style: white where that style goes"},
    "style_mask": {"type": "array", "items": _FILE, "description": "one for each style: white where it is drawn from"},
    "detail_mask": _FILE,
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_ERRORS = {
    400: "A field is missing or invalid.",
    401: "The token is missing or wrong.",
    408: "The upload took too long.",
    413: "The request is past the limit on bytes or pixels.",
    429: "The queue is full.",
    503: "The server is stopping.",
}


def _parse_text(text: str, kind: type) -> object:
    """Returns text that does not parse unchanged, for validation to refuse."""
    with contextlib.suppress(ValueError, KeyError):
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    return text


def parse_field(name: str, parts: Iterable[str]) -> object:
    """Returns a field's value. An array is given as repeated parts, or as one part with commas."""
    option, texts = OPTIONS.get(name), list(parts)
    if option and option.count:
        return [_parse_text(item, option.kind) for item in ",".join(texts).split(",")]
    if len(texts) > 1:
        raise InputError(f"{name} takes one value, got {len(texts)}", parameter=name)
    return _parse_text(texts[0], option.kind if option else str)


def describe_option(option: Option) -> dict[str, object]:
    """Returns the JSON schema of the option's values."""
    bounds = {"minimum": option.info.low, "maximum": option.info.high}
    schema: dict[str, object] = {"type": _JSON_TYPES[option.kind]}
    schema |= {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
    if option.choices:
        schema["enum"] = [choice for choice in option.choices if (option.name, choice) != ("branch", "all")]
    if option.count:
        counts = {"minItems": 1} if option.count == "+" else {"minItems": option.count, "maxItems": option.count}
        schema = {"type": "array", "items": schema, **counts}
    return schema


def _describe_field(option: Option) -> dict[str, object]:
    schema = describe_option(option)
    if option.name in FILE_FIELDS:
        schema = {"anyOf": [schema, FILE_FIELDS[option.name]]}
    # No `default` keyword: generated clients would send it, and a model refuses the controls that it does not have.
    default = "good, or draft for a CTDP model" if option.name == "quality" else option.default
    return schema | {"description": option.info.help + ("" if default is None else f" (default: {default})")}


def create_openapi_schema(model_names: Sequence[str], max_pixels: int) -> dict[str, object]:
    fields = FILE_FIELDS | {"model": {"type": "string", "enum": model_names, "default": "lite"}}
    fields |= {name: _describe_field(option) for name, option in OPTIONS.items()}
    form = {"type": "object", "required": ["content"], "properties": fields, "additionalProperties": False}
    error = {"type": "object", "properties": {"error": {"type": "string"}, "field": {"type": ["string", "null"]}}}
    error_content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    images = {media_type: {"schema": _FILE} for media_type in MEDIA_TYPES.values()}
    responses: dict[str, dict[str, object]] = {"200": {"description": "The result.", "content": images}}
    responses |= {str(code): {"description": text, "content": error_content} for code, text in _ERRORS.items()}
    responses["429"]["headers"] = {"Retry-After": {"description": "seconds", "schema": {"type": "integer"}}}
    stylize = {
        "operationId": "stylize",
        "description": f"The body may have {MAX_REQUEST_BYTES} bytes, and its images {max_pixels} pixels in all.",
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}},
        "responses": responses,
    }
    status = {"description": "The version, the queue's length and the limits.", "content": {"application/json": {}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jaxstyle", "version": __version__},
        "paths": {
            "/api/v1/stylize": {"post": stylize},
            "/api/v1/health": {"get": {"operationId": "getHealth", "responses": {"200": status}}},
        },
        "components": {"schemas": {"Error": error}, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}, {}],
    }
