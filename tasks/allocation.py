"""Keeping freed memory for the next partition, which needs arrays of the same sizes as the last."""

import ctypes
import platform

import pyarrow as pa

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MIB = 1 << 20
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, from malloc.h.
_OPTIONS = {-1: 1024 * _MIB, -2: 64 * _MIB, -3: 32 * _MIB}


def reuse_freed_memory() -> None:
    """For the rest of this process. Fetching each array's pages anew can take as long as the arithmetic on it."""
    if _GLIBC is None:
        return
    for option, value in _OPTIONS.items():
        _GLIBC.mallopt(option, value)
    # With one allocator for NumPy, torch and Arrow, each reuses what the others free.
    pa.set_memory_pool(pa.system_memory_pool())


def release_freed_memory() -> None:
    """Now and then, since each partition leaves holes that the next cannot use."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
