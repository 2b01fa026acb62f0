"""The `import-testfloat` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conformance.cli.delivery import check_destinations
from conformance.corpus.testfloat import ROUNDINGS, convert, op_for
from conformance.support.errors import UsageError
from conformance.support.files import MAX_FILE_BYTES, decode_text, read_text, write_atomically


def _piped(origin: str) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("nothing is piped in: name a file, or put `testfloat_gen FUNCTION |` before this")
    return decode_text(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), origin)


def import_testfloat(
    function: Annotated[str, Argument(help="What testfloat_gen was asked for, such as f32_mulAdd.")],
    source: Annotated[str, Argument(metavar="[FILE]", help="Its output. Default: standard input.")] = "-",
    out: Annotated[
        Path | None, Option("--out", metavar="FILE", help="The vector file. Default: standard output.")
    ] = None,
    rounding: Annotated[
        str, Option("--rounding", metavar="MODE", help=f"Its -r option: {', '.join(ROUNDINGS)}.")
    ] = "near_even",
) -> None:
    """Turn Berkeley TestFloat's cases into a vector file."""
    op_for(function, rounding)
    check_destinations([Path(source)], [out] if out else [])
    origin = "standard input" if source == "-" else source
    text = _piped(origin) if source == "-" else read_text(Path(source))
    imported = convert(text, origin, function, rounding)
    if len(imported.text) > MAX_FILE_BYTES:
        limit = f"{MAX_FILE_BYTES >> 20} MiB"
        raise UsageError(f"{origin}: gives more than the {limit} that `replay` reads from one file; split it")
    if out:
        write_atomically(out, imported.text.encode())
    else:
        sys.stdout.write(imported.text)
    note = f"; {imported.left_out:,} invalid conversions left out" * bool(imported.left_out)
    print(f"{imported.cases:,} cases of {imported.op.id}{note}", file=sys.stderr)
