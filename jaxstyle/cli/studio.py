"""Serves a local page with a live preview of every control, and an HTTP API."""

import ipaddress
import os
import re
import secrets
import socket
from types import FrameType

from jaxstyle.cli.common import Arguments, Parser, command, log_message, start_jax
from jaxstyle.errors import InputError, build_missing_extra_error, describe_error


def _list_addresses(host: str, listener: socket.socket) -> list[str]:
    """Returns `host`, or for a wildcard the interfaces' addresses that a browser can open, loopback first."""
    import psutil

    if not ipaddress.ip_address(listener.getsockname()[0]).is_unspecified:
        return [host]
    entries = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    addresses = [ipaddress.ip_address(entry.address) for entry in entries if entry.family == listener.family]
    return [str(address) for address in sorted(addresses, key=lambda a: not a.is_loopback) if not address.is_link_local]


def _choose_token(listener: socket.socket) -> str | None:
    if token := os.environ.get("JAXSTYLE_TOKEN"):
        if not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
            raise InputError("JAXSTYLE_TOKEN must be at least 16 letters, digits, hyphens or underscores")
        return token
    return None if ipaddress.ip_address(listener.getsockname()[0]).is_loopback else secrets.token_urlsafe(16)


@command
def main(arguments: Arguments) -> None:
    parser = Parser(__doc__)
    parser.add_argument("--port", type=int, default=7860, help="0 picks a free one (default: 7860)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; off loopback, a token is needed")
    parser.add_argument("--model", nargs="+", default=[], help="weights files or run directories to offer as well")
    parser.add_vgg_weights_flag()
    flags = parser.parse_args(arguments)
    if flags.vgg_weights and not flags.vgg_weights.is_file():
        raise InputError(f"{flags.vgg_weights}: no such file")
    try:
        import psutil, python_multipart, starlette, uvicorn  # noqa: E401, F401, I001
    except ImportError as error:
        raise build_missing_extra_error("studio", "the studio") from error
    family = socket.AF_INET6 if ":" in flags.host else socket.AF_INET
    try:
        listener = socket.create_server((flags.host, flags.port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {flags.host}, port {flags.port} ({describe_error(error)})") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token = _choose_token(listener)

    start_jax()
    from jaxstyle.studio.access import LOOPBACK_HOSTS
    from jaxstyle.studio.server import Studio

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            studio.stopping.set()
            super().handle_exit(sig, frame)

    studio = Studio(flags.model, flags.vgg_weights)
    studio.page.warm_up()
    log_message("open the studio at an address below; Ctrl-C stops it")
    for address in _list_addresses(flags.host, listener):
        host = f"[{address}]" if ":" in address else address
        print(f"http://{host}:{listener.getsockname()[1]}/{f'?token={token}' if token else ''}", flush=True)
    app = studio.create_app(token, {*LOOPBACK_HOSTS, flags.host})
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2)
    Server(config).run([listener])
