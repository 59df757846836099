"""JAX's persistent compilation cache, with a size limit."""

import contextlib
import os
import re

from jaxstyle.io.files import get_cache_directory

MAX_BYTES = 200 * 10**6
CACHE_WARNING = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def enable_compilation_cache() -> None:
    import jax

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)


def remove_cache_entries(program_name: str) -> None:
    """JAX writes an entry in place, so a kill can truncate it. It then only warns, and never replaces the entry."""
    with contextlib.suppress(OSError):
        for entry in (get_cache_directory() / "compiled").glob(f"{program_name}-*-cache"):
            entry.unlink()
