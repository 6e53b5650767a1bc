"""Has glibc's allocator reuse the memory of large tensors."""

import ctypes
import functools
import os
import platform

# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@functools.cache
def keep_freed_memory() -> None:
    """From now on, keep what this process frees for its next allocations.

    By default glibc maps each large block afresh and unmaps it when it is freed, so a CPU step
    takes a page fault for every page of its feature maps.
    """
    if platform.libc_ver()[0] != 'glibc':
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # A loader worker would otherwise hold its own copy of the idle pages for as long as it lives.
    os.register_at_fork(before=lambda: libc.malloc_trim(0))
