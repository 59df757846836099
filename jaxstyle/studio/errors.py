"""Errors as JSON responses for programs, and as plain messages for the page."""

import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from jaxstyle.errors import InputError, describe_error, describe_memory_error


class RequestError(HTTPException):
    """A refusal with its own status code. `field` names the part of the request that caused it."""

    def __init__(
        self, status_code: int, message: str, field: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status_code, message, headers)
        self.field = field


def create_error_response(request: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, InputError):
        error = RequestError(400, str(error), error.parameter)
    elif not isinstance(error, HTTPException):
        error = RequestError(500, format_user_message(error))
    # Not JSONResponse, which cannot encode the lone surrogates that a request's text may hold.
    body = json.dumps({"error": error.detail, "field": getattr(error, "field", None)})
    return Response(body, error.status_code, error.headers, "application/json")


def format_user_message(error: BaseException) -> str:
    """Returns a message for an artist: one without the text of a library's exception."""
    if isinstance(error, InputError):
        cause: BaseException = error
        while isinstance(cause, InputError) and cause.__cause__:
            cause = cause.__cause__
        return str(error).replace(f" ({describe_error(cause)})", "")
    if describe_memory_error(error):
        return "The studio ran out of memory. Try a smaller picture."
    return "Something went wrong in the studio. Its terminal has the details."
