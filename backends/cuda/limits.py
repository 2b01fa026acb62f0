"""The launches that CUDA refuses, for a GPU and the emulator alike."""

from operator import gt

from conformance.backends.source import Grid, spell_extent
from conformance.support.errors import Unsupported

PLAIN_SHARED_BYTES = 48 << 10  # what a kernel gets without asking, and the most that may be static

_MAX_GROUP, _MAX_GROUPS = (1024, 1024, 64), (2**31 - 1, 65535, 65535)  # along each axis
# The KiB of shared memory that a group may ask for, by compute capability. A GPU is asked instead.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 120: 99, 121: 99}
_SHARED_KIB |= dict.fromkeys((90, 100, 101, 103, 110), 227)


def capability_of(architecture: str) -> int:
    """Gives 90 for sm_90 or compute_90."""
    return int(architecture.partition("_")[2])


def most_shared_bytes(architecture: str) -> int:
    """Gives the most shared memory that a group can have, on an architecture such as sm_90."""
    return _SHARED_KIB.get(capability_of(architecture), PLAIN_SHARED_BYTES >> 10) << 10


def check_grid(grid: Grid, max_threads: int) -> None:
    """Raises Unsupported unless a kernel that takes groups of this many threads can be launched so."""
    if (size := grid.counts[1]) > max_threads:
        raise Unsupported(
            "unsupported-size", f"this kernel runs in groups of up to {max_threads}, not {size}"
        )
    for what, extent, most in (("groups", grid.group, _MAX_GROUP), ("grids", grid.groups, _MAX_GROUPS)):
        if any(map(gt, extent, most)):
            cause = f"CUDA takes {what} of up to {spell_extent(most)}, not {spell_extent(extent)}"
            raise Unsupported("unsupported-size", cause)


def check_shared(static: int, dynamic: int, most: int) -> None:
    """Raises Unsupported unless a group can have this much shared memory."""
    if static > PLAIN_SHARED_BYTES:
        cause = f"a kernel has up to {PLAIN_SHARED_BYTES} bytes of static shared memory, not {static}"
        raise Unsupported("unsupported-size", cause)
    if static + dynamic > most:
        cause = f"a group has up to {most} bytes of shared memory, not {static} static and {dynamic} dynamic"
        raise Unsupported("unsupported-size", cause)
