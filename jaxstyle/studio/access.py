"""Access control: a token where one is set, and otherwise the Host and Origin headers."""

import secrets
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxstyle.studio.errors import RequestError, create_error_response

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "private, no-cache",
}


class AccessMiddleware:
    """Refuses cross-origin requests, and those that lack `token`.

    Without a token, the Host header must be one of `hosts`, which defeats DNS rebinding.
    """

    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {f"[{host}]" if ":" in host else host.lower() for host in hosts}

    def _is_token(self, candidate: str) -> bool:
        return self._token is not None and secrets.compare_digest(candidate.encode(), self._token.encode())

    def _check_access(self, request: HTTPConnection, cookie_name: str) -> None:
        host = request.headers.get("host", "").lower()
        hostname, _, port = host.rpartition(":")
        if self._token:
            bearer = request.headers.get("authorization", "").rpartition(" ")[2]
            candidates = bearer, request.query_params.get("token", ""), request.cookies.get(cookie_name, "")
            if not any(map(self._is_token, candidates)):
                message = "the token is missing or wrong: use the address that the studio printed when it started"
                raise RequestError(401, message, "token", {"WWW-Authenticate": "Bearer"})
        elif (hostname if port.isdigit() else host) not in self._hosts:
            raise RequestError(403, "the Host header does not name this server")
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            raise RequestError(403, "cross-origin requests are not allowed")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, app, headers = HTTPConnection(scope), self._app, dict(_SECURITY_HEADERS)
        cookie_name = f"jaxstyle-token-{scope['server'][1]}"  # a host's ports share their cookies
        try:
            self._check_access(request, cookie_name)
        except RequestError as error:
            app = create_error_response(request, error)
        if self._is_token(request.query_params.get("token", "")):
            headers["set-cookie"] = f"{cookie_name}={self._token}; HttpOnly; Path=/; SameSite=Lax"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await app(scope, receive, send_with_headers)
