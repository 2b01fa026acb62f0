"""The sizes of batch at which a kernel's or a function's rows are compared."""

from math import isqrt

ROWS_AT_A_SIZE = 128  # the fewest compared, since two orders often round one row alike

_EVERY_SIZE_TO = 1024
_BYTES_AT_EVERY_SIZE = 1 << 31  # of all those batches together, so wide rows get fewer
_GAP = 15  # odd, so that the sizes end in every tail of every block


def batch_sizes(limit: int, row_bytes: int, *given: int, every_size: bool = False) -> list[int]:
    """Lists all small sizes from 2, and above those an even spread, and round sizes with their neighbours."""
    dense = max(16, min(_EVERY_SIZE_TO, isqrt(2 * _BYTES_AT_EVERY_SIZE // max(row_bytes, 1))))
    sizes = list(range(1, (limit if every_size else dense) + 1))
    while sizes[-1] < limit:
        sizes.append(sizes[-1] + max(_GAP, (sizes[-1] - 1) * 4 // dense | 1))
    steps = [unit << shift for unit in (16, 125) for shift in range(limit.bit_length())]
    rounds = {step * times for step in steps for times in range(1, 17 if dense > 256 else 5)}
    sizes += [size + beside for size in (*rounds, *given, limit) for beside in (-1, 0, 1)]
    return sorted({size for size in sizes if 2 <= size <= limit})
