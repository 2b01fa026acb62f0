"""Each op's pinned block digests. They come from its meaning, and never from a device.

`python -m conformance.sweep.pins [GLOB...]` computes them, by default for the ops that have none. It writes
a missing file, and compares with one that is there: a pin never changes.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from conformance import corpus
from conformance.ops.errors import ConformanceError, DeviceError, UsageError
from conformance.ops.evaluate import meaning_on_range
from conformance.ops.files import check_header, parse_json, read_text, write_atomically
from conformance.ops.ir import Op
from conformance.ops.registry import select_ops
from conformance.sweep.folding import BLOCK, BLOCKS, fold, spelled

FORMAT = 1
KIND = "conformance-sweep-pins"
FOLDER = Path(corpus.__file__).parent / "sweeps"
_AT_ONCE = 1 << 15  # stays in the cache


def sweepable_ops(globs: Sequence[str] = ()) -> list[Op]:
    def matching(globs: Sequence[str]) -> list[Op]:
        return [op for op in select_ops(globs) if [t.width for t in op.operands] == [32]]

    for glob in globs:
        if not matching([glob]):
            raise UsageError(f"--op {glob!r} matches no op with just one 32-bit operand")
    return matching(globs)


def _file_of(op: Op) -> Path:
    return FOLDER / f"{op.id}.json"


def pinned_blocks(op: Op) -> list[str]:
    path = _file_of(op)
    if not path.is_file():
        raise DeviceError("no-pin", f"{op.id} has no pinned blocks: run `python -m conformance.sweep.pins`")
    document = check_header(parse_json(read_text(path), str(path)), KIND, FORMAT, str(path))
    blocks = document.get("blocks")
    if document.get("op") != op.id or not isinstance(blocks, list) or len(blocks) != BLOCKS:
        raise UsageError(f"{path}: does not hold the {BLOCKS} block digests of {op.id}")
    return blocks


def derive_block(op: Op, block: int) -> str:
    starts = range(block * BLOCK, (block + 1) * BLOCK, _AT_ONCE)
    return spelled(np.array([fold(at, meaning_on_range(op, at, at + _AT_ONCE)) for at in starts]))


def regenerate(op: Op) -> str:
    blocks = [derive_block(op, block) for block in range(BLOCKS)]
    if not _file_of(op).exists():
        document = {"kind": KIND, "format": FORMAT, "op": op.id, "blocks": blocks}
        write_atomically(_file_of(op), json.dumps(document, indent=0).encode() + b"\n")
        return "pinned"
    if blocks != pinned_blocks(op):
        raise ConformanceError(f"{op.id}: its meaning no longer gives the pinned blocks")
    return "as pinned"


def main(globs: Sequence[str]) -> int:
    try:
        for op in sweepable_ops(globs):
            if globs or not _file_of(op).exists():
                print(f"{op.id}: {regenerate(op)}", flush=True)
    except ConformanceError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
