"""What becomes of XLA's scratch memory between two calls, which decides how large a CPU's tiles should be."""

import ctypes
import sys
import threading

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_UNFAULTED_BYTES, _LARGE_BYTES = 30 * 10**6, 150 * 10**6
_kept = threading.Event()


def keep_freed_memory() -> None:
    """Has this process keep the memory that it frees, as the commands do. Drafts can then use larger, faster tiles.

    XLA allocates its scratch space anew for every call, and glibc hands any block over 32 MiB back to the system, to be
    faulted in again. After this call the process never shrinks below its peak. It does nothing without glibc.

    Example:
        >>> import jaxstyle
        >>> jaxstyle.keep_freed_memory()  # doctest: +SKIP
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
            libc.mallopt(setting, value)
        _kept.set()


def get_tile_bytes(min_bytes: int) -> int:
    """Returns the working memory of one tile on a CPU. It stays small only where that avoids the page faults."""
    small = sys.platform == "linux" and not _kept.is_set() and min_bytes <= _UNFAULTED_BYTES
    return _UNFAULTED_BYTES if small else max(_LARGE_BYTES, min_bytes)
