"""Overlapping the network with decoding and encoding, in bounded memory."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax

_MAX_PENDING_CALLS = 4


@contextlib.contextmanager
def run_in_background() -> Iterator[Callable[..., None]]:
    """Yields `submit(function, *arguments)`. The calls run in order on one thread, and their exceptions propagate."""
    pending: collections.deque[Future[object]] = collections.deque()
    with ThreadPoolExecutor(1) as pool:

        def submit(function: Callable[..., object], *arguments: object) -> None:
            pending.append(pool.submit(function, *arguments))
            while len(pending) > _MAX_PENDING_CALLS:
                pending.popleft().result()

        yield submit
        for future in pending:
            future.result()


@contextlib.contextmanager
def prefetch[Item](items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Yields the same items. The next one is computed on another thread, with the caller's default device."""
    device = jax.default_device.value

    def compute_next(_: int) -> Item | None:
        with jax.default_device(device):
            return next(items, None)

    with ThreadPoolExecutor(1) as pool:
        yield iter(pool.map(compute_next, itertools.count(), buffersize=1).__next__, None)
