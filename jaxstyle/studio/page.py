"""The routes that the page calls. The page owns all state: the server only caches images and runs jobs."""

import asyncio
import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jaxstyle.assets import EXAMPLE_PAINTING, EXAMPLE_PHOTO, PAINTINGS, PHOTOS
from jaxstyle.batch.targets import OutputOptions
from jaxstyle.errors import InputError
from jaxstyle.options import get_options
from jaxstyle.studio import renderer
from jaxstyle.studio.cache import LRUCache
from jaxstyle.studio.errors import RequestError, format_user_message
from jaxstyle.studio.images import StudioImage
from jaxstyle.studio.jobs import Job, JobResponse, Worker
from jaxstyle.studio.models import ModelInfo
from jaxstyle.studio.renderer import Download, Preview, StylizeRequest
from jaxstyle.studio.request import MAX_REQUEST_BYTES, OPTIONS, limit_body, validate_options
from jaxstyle.studio.schema import describe_option

UPLOAD_CACHE_BYTES = 512 * 2**20
DOWNLOAD_GRACE_SECONDS = 120  # for a reloaded page to attach to its download again
GALLERY_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "seeding", "camera")
_MAX_JSON_BYTES = 2**14
_IMAGE_FIELDS = ("content", "style", "mask", "detail_mask")


def _get_key(request: Request) -> tuple[str, str]:
    """`owner` is a browser's random identifier, which hides its uploads and downloads from other browsers."""
    return request.path_params["owner"], request.path_params["id"]


class PageRoutes:
    def __init__(self, models: Mapping[str, ModelInfo], stopping: threading.Event) -> None:
        self._models, self._stopping = models, stopping
        galleries = {
            "photo": [PHOTOS / f"{name}.jpg" for name in GALLERY_PHOTOS],
            "painting": sorted(PAINTINGS.glob("*.jpg")),
        }
        self._bundled = {
            path.stem: StudioImage.from_bytes(path.name, path.read_bytes())
            for paths in galleries.values()
            for path in paths
        }
        self._setup = {
            "models": [model.to_json() for model in models.values()],
            "galleries": {
                role: [{"id": path.stem, "path": str(path)} | self._bundled[path.stem].to_json() for path in paths]
                for role, paths in galleries.items()
            },
            "example": {"photo": EXAMPLE_PHOTO.stem, "painting": EXAMPLE_PAINTING.stem},
            "options": {
                name: describe_option(option) | {"default": option.default, "help": option.info.help}
                for name, option in OPTIONS.items()
            },
            "refinementOptions": renderer.REFINEMENT_OPTIONS,
            "fileOptions": list(get_options(OutputOptions)),
            "maxUploadBytes": MAX_REQUEST_BYTES,
        }
        self._uploads = LRUCache[StudioImage](UPLOAD_CACHE_BYTES)
        self._upload_slots = asyncio.Semaphore(2)
        # A job lives while it is queued, running, streamed, or in the grace period of its `JobResponse`.
        self._downloads = weakref.WeakValueDictionary[tuple[str, str], Job[Download]]()
        # A draft never waits for a refinement, a download, or another model's weights.
        self._workers: dict[object, Worker] = defaultdict(Worker)

    def get_routes(self) -> list[Route]:
        return [
            Route("/page/setup", self.get_setup),
            Route("/page/{owner}/images/{id}", self.put_image, methods=["PUT"]),
            Route("/page/{owner}/images/{id}", self.delete_image, methods=["DELETE"]),
            Route("/page/{owner}/draft", partial(self.stream_preview, "draft"), methods=["POST"]),
            Route("/page/{owner}/refinement", partial(self.stream_preview, "refinement"), methods=["POST"]),
            Route("/page/{owner}/downloads/{id}", self.stream_download, methods=["POST"]),
            Route("/page/{owner}/downloads/{id}", self.cancel_download, methods=["DELETE"]),
            Route("/page/{owner}/downloads/{id}/{part}", self.get_download_part),
        ]

    def warm_up(self) -> None:
        """Compiles the first model's draft, with an upright and with a rotated style, while the user opens the page."""
        model = next(iter(self._models.values()))
        images = {"content": self._bundled[EXAMPLE_PHOTO.stem]}
        if model.spec.takes_style:
            images["style"] = self._bundled[EXAMPLE_PAINTING.stem]
        for rotation in [{}, {"rotate": 1.0}] if "style" in images else [{}]:
            request = StylizeRequest(model, images, rotation | model.default_controls)
            self._workers["draft", model].submit_task(partial(renderer.render_draft, request))

    async def get_setup(self, request: Request) -> Response:
        return JSONResponse({"result": self._setup})

    async def put_image(self, request: Request) -> Response:
        name = request.query_params.get("name", "")[:255] or "image"
        async with self._upload_slots:
            data = await limit_body(request, MAX_REQUEST_BYTES).body()
            try:
                image = await run_in_threadpool(StudioImage.from_bytes, name, data)
            except InputError as error:
                raise InputError(format_user_message(error)) from error
        self._uploads.put(_get_key(request), image, image.byte_count)
        return JSONResponse({"result": await run_in_threadpool(image.to_json)})

    async def delete_image(self, request: Request) -> Response:
        self._uploads.remove(_get_key(request))
        return Response(status_code=204)

    async def _parse_request(self, request: Request) -> StylizeRequest:
        try:
            body = await limit_body(request, _MAX_JSON_BYTES).json()
            model, options = self._models[body["model"]], dict(body["options"])
            fields = [field for field in _IMAGE_FIELDS if field == "content" or field in body["images"]]
            image_ids, names = ({field: str(body[key][field]) for field in fields} for key in ("images", "names"))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError("the request must be JSON with a listed model, images, names and options") from error
        images = {}
        for field, image_id in image_ids.items():
            image = self._bundled.get(image_id) or self._uploads.get((request.path_params["owner"], image_id))
            if image is None:  # the page answers by uploading it again
                raise RequestError(409, "The studio has no room for all these pictures.", field)
            images[field] = image
        controls, output = validate_options(options)
        return StylizeRequest(model, images, controls, output, names)

    async def stream_preview(self, stage: str, request: Request) -> Response:
        parsed = await self._parse_request(request)
        render = renderer.render_draft if stage == "draft" else renderer.render_refinement
        job = self._workers[stage, parsed.model].submit_task(partial(render, parsed))
        return JobResponse(job, self._stopping, Preview._asdict)

    async def stream_download(self, request: Request) -> Response:
        """Starts the download with this id, or attaches to it if it exists."""
        job = self._downloads.get(_get_key(request))
        if job is None or job.cancelled:
            task = partial(renderer.render_download, await self._parse_request(request))
            job = self._downloads[_get_key(request)] = self._workers["download"].submit_task(task)

        def describe_download(download: Download) -> object:
            return {"name": download.name, "hasView": download.view is not None}

        return JobResponse(job, self._stopping, describe_download, DOWNLOAD_GRACE_SECONDS)

    async def cancel_download(self, request: Request) -> Response:
        if job := self._downloads.pop(_get_key(request), None):
            job.cancelled = True
        return Response(status_code=204)

    async def get_download_part(self, request: Request) -> Response:
        job = self._downloads.get(_get_key(request))
        if job is None or not job.future.done() or job.future.exception():
            raise RequestError(404, "The studio no longer holds that result. Press Download again.")
        download = job.future.result()
        data = download.view if request.path_params["part"] == "view" else download.file
        return Response(data, media_type="application/octet-stream")
