"""Worker threads that run several tiles at once on a CPU, so that one tile's serial steps leave no core idle."""

import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from jaxstyle.ops.backend import is_tuned_for_cpu

_WORKER_COUNT = min(os.process_cpu_count() or 1, 8)
WORKERS = ThreadPoolExecutor(_WORKER_COUNT, "jaxstyle")


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Collection[Item]) -> Iterator[Result]:
    """`map` with a bounded read-ahead, which bounds the memory."""
    if len(items) < 2 or not is_tuned_for_cpu():
        yield from map(function, items)
        return
    device = jax.default_device.value  # a key of `jit`'s caches, so without it a thread would compile again

    def run(item: Item) -> Result:
        with jax.default_device(device):
            return jax.block_until_ready(function(item))

    yield from WORKERS.map(run, items, buffersize=2 * _WORKER_COUNT)
