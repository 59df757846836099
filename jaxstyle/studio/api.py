"""The public HTTP API, version 1."""

import asyncio
import contextlib
import hashlib
import math
import threading
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jaxstyle import InputError, Stylizer, __version__, read_image
from jaxstyle.controls import ControlValue
from jaxstyle.inference.inputs import ImageLike
from jaxstyle.io.formats import is_animation, open_image
from jaxstyle.io.images import get_image_size, load_mask
from jaxstyle.studio.cache import LRUCache
from jaxstyle.studio.errors import RequestError
from jaxstyle.studio.jobs import Job, Worker
from jaxstyle.studio.models import ModelInfo
from jaxstyle.studio.request import MAX_REQUEST_BYTES, OPTIONS, ResponseOptions, limit_body, validate_options
from jaxstyle.studio.schema import FILE_FIELDS, MEDIA_TYPES, create_openapi_schema, parse_field

MAX_PIXELS = 64_000_000  # of a request's images together, and of its result
MAX_FILE_COUNT = 16
QUEUE_CAPACITY = 8  # requests that are uploading, waiting or running
UPLOAD_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.1


@contextlib.contextmanager
def _attribute_errors(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error), parameter=error.parameter or field) from error


def _check_headers(files: Mapping[str, list[bytes]], result_size: ControlValue) -> None:
    """Refuses unreadable, animated and oversized images before any is decoded."""
    pixel_count = 0
    for field, data in [(name, data) for name, group in files.items() for data in group]:
        with _attribute_errors(field), open_image(data, field) as image:
            pixel_count += image.width * image.height
            if is_animation(image):
                raise InputError(f"{field} is an animation, and the API takes still images")
        if pixel_count > MAX_PIXELS:
            raise RequestError(413, f"{field} takes the images past the limit of {MAX_PIXELS} pixels in all", field)
    short_side, long_side = sorted(get_image_size(files["content"][0]))
    if isinstance(result_size, int) and result_size**2 * short_side / long_side > MAX_PIXELS:
        raise RequestError(413, f"size {result_size} takes the result past the limit of {MAX_PIXELS} pixels", "size")


def _decode_images(field: str, files: list[bytes]) -> list[np.ndarray]:
    with _attribute_errors(field):
        return [load_mask(data, field) if "mask" in field else read_image(data, name=field) for data in files]


class ApiRoutes:
    def __init__(self, models: Mapping[str, ModelInfo], stopping: threading.Event) -> None:
        self._models, self._stopping = models, stopping
        self._worker, self._stylizers = Worker(), LRUCache[Stylizer](4)
        self._queue_length = 0
        self._last_job_seconds = 1.0

    def get_routes(self) -> list[Route]:
        return [
            Route("/stylize", self.stylize_image, methods=["POST"]),
            Route("/health", self.get_health),
            Route("/openapi.json", self.get_schema),
        ]

    async def get_health(self, request: Request) -> Response:
        queue = {"length": self._queue_length, "capacity": QUEUE_CAPACITY}
        limits = {"request_bytes": MAX_REQUEST_BYTES, "pixels": MAX_PIXELS, "files": MAX_FILE_COUNT}
        return JSONResponse({"status": "ok", "version": __version__, "queue": queue, "limits": limits})

    async def get_schema(self, request: Request) -> Response:
        return JSONResponse(create_openapi_schema(list(self._models), MAX_PIXELS))

    async def stylize_image(self, request: Request) -> Response:
        request = limit_body(request, MAX_REQUEST_BYTES)
        if self._queue_length >= QUEUE_CAPACITY:
            async for _ in request.stream():  # a client that is still sending would see a reset, not the response
                pass
            retry_after = {"Retry-After": str(math.ceil(self._last_job_seconds))}
            raise RequestError(429, f"the queue is full, with {QUEUE_CAPACITY} requests", headers=retry_after)
        self._queue_length += 1
        try:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
                        form = await stack.enter_async_context(request.form(max_files=MAX_FILE_COUNT))
                except TimeoutError as error:
                    raise RequestError(408, f"the upload took more than {UPLOAD_TIMEOUT_SECONDS} seconds") from error
                task = partial(self._run_stylizer, form, *self._parse_form(form))
                return await self._wait_for_job(request, self._worker.submit_task(task))
        finally:
            self._queue_length -= 1

    def _parse_form(self, form: FormData) -> tuple[ModelInfo, dict[str, ControlValue], ResponseOptions]:
        for field, value in form.multi_items():
            if isinstance(value, UploadFile) and field not in FILE_FIELDS:
                raise InputError(f"{field} is not a field that takes a file", parameter=field)
            if isinstance(value, str) and field in FILE_FIELDS and field not in OPTIONS:
                raise InputError(f"{field} must be a file", parameter=field)
        if len(form.getlist("content")) != 1:
            raise InputError("content must be exactly one file, in a multipart/form-data body", parameter="content")
        if len(form.getlist("detail_mask")) > 1:
            raise InputError("detail_mask takes one value", parameter="detail_mask")
        values = {name: parse_field(name, map(str, form.getlist(name))) for name in form if isinstance(form[name], str)}
        name = str(values.pop("model", "lite"))
        if name not in self._models:
            raise InputError(f"model must be one of {', '.join(self._models)}, got {name!r}", parameter="model")
        model = self._models[name]
        controls, output = validate_options(model.default_controls | values)
        with _attribute_errors("format"):
            output.check_target(Path(f"result.{output.format}"))
        return model, controls, output

    async def _wait_for_job(self, request: Request, job: Job[Response]) -> Response:
        future = asyncio.wrap_future(job.future)
        try:
            while not (await asyncio.wait([future], timeout=_POLL_INTERVAL_SECONDS))[0]:
                if self._stopping.is_set() or await request.is_disconnected():
                    raise RequestError(503, "the server is stopping")  # which a disconnected client never receives
            return future.result()
        finally:
            job.cancelled = True
            future.cancel()

    def _run_stylizer(
        self,
        form: FormData,
        model: ModelInfo,
        controls: dict[str, ControlValue],
        output: ResponseOptions,
        job: Job[Response],
    ) -> Response:
        start = time.monotonic()
        files = {
            field: [part.file.read() for part in form.getlist(field) if isinstance(part, UploadFile)]
            for field in FILE_FIELDS
            if isinstance(form.get(field), UploadFile)
        }
        _check_headers(files, controls.get("size"))
        (content,) = files.pop("content")

        def create_stylizer() -> Stylizer:
            images: dict[str, ImageLike] = {field: _decode_images(field, group) for field, group in files.items()}
            if "detail_mask" in images:
                (images["detail_mask"],) = images["detail_mask"]
            return Stylizer(model=model.get_model(job.update_status), **images, **controls)

        digests = [(field, hashlib.sha256(data).digest()) for field, group in files.items() for data in group]
        stylizer = self._stylizers.get_or_create((model, *digests, *controls.items()), create_stylizer)
        result = stylizer(output.convert_content(*_decode_images("content", [content])), progress=job.set_progress)
        with _attribute_errors("format"):
            body = output.encode_result(result, content, output.format)
        self._last_job_seconds = time.monotonic() - start
        return Response(body, media_type=MEDIA_TYPES[output.format])
