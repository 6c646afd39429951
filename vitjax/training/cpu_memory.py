"""Keeping a CPU step's scratch memory from one step to the next.

XLA allocates it afresh for each, and the system clears every page again, for up to a quarter of the
step's time. glibc can keep so large a block, but only for the main thread.
"""

import ctypes
import platform

import jax

_MOST_KEPT = 2**30 + 2**27
"""Small blocks can strand a kept one, so this also bounds what may be wasted."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run_on_calling_thread() -> None:
    """It takes effect only before JAX first uses its devices, and only for a single CPU device."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def keep(size: int) -> None:
    """For a step that has just been compiled. The compiler's own memory goes back to the system."""
    if platform.libc_ver()[0] != "glibc":
        return
    (libc := ctypes.CDLL(None)).malloc_trim(0)
    if size <= _MOST_KEPT:
        libc.mallopt(_M_MMAP_THRESHOLD, _MOST_KEPT + 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT + 2**27)
