"""The ASGI application: the page, its routes and the API, behind access control."""

import mimetypes
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from jaxstyle.assets import find_bundled_models
from jaxstyle.errors import InputError
from jaxstyle.studio.access import LOOPBACK_HOSTS, AccessMiddleware
from jaxstyle.studio.api import ApiRoutes
from jaxstyle.studio.errors import create_error_response
from jaxstyle.studio.models import ModelInfo
from jaxstyle.studio.page import PageRoutes

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}


class Studio:
    """Setting `stopping` ends all open responses, which the HTTP server waits for before it exits."""

    def __init__(self, extra_models: Sequence[str] = (), vgg_weights: Path | None = None) -> None:
        models = {name: ModelInfo(name, vgg_weights) for name in (*extra_models, *find_bundled_models())}
        self.stopping = threading.Event()
        self.page, self.api = PageRoutes(models, self.stopping), ApiRoutes(models, self.stopping)

    def create_app(self, token: str | None = None, hosts: Collection[str] = LOOPBACK_HOSTS) -> Starlette:
        for suffix, media_type in _MEDIA_TYPES.items():  # the Windows registry may hold types that browsers refuse
            mimetypes.add_type(media_type, suffix)
        static_files = StaticFiles(directory=Path(__file__).parent / "static", html=True)
        errors = InputError, HTTPException, ClientDisconnect, Exception
        return Starlette(
            routes=[Mount("/api/v1", routes=self.api.get_routes()), *self.page.get_routes(), Mount("/", static_files)],
            middleware=[Middleware(AccessMiddleware, token=token, hosts=hosts)],
            exception_handlers=dict.fromkeys(errors, create_error_response),
        )
