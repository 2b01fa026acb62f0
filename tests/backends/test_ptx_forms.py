"""The emulator's table of arithmetic against the assembler, on generated forms, legal and not."""

import re
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest

from conformance import DeviceError
from conformance.backends.cuda.ptx import instructions  # noqa: F401 - it fills the table
from conformance.backends.cuda.ptx.forms import operation_with
from conformance.backends.cuda.ptx.operations import DTYPES

INTEGERS = "u16 u32 u64 s16 s32 s64"
FLOATS = "f16 f16x2 bf16 bf16x2 f32 f32x2 f64"
SCALARS = f"u8 s8 {INTEGERS} f16 bf16 f32 f64"
COMPARED = f"b16 b32 b64 {INTEGERS} f16 f16x2 bf16 bf16x2 f32 f64"
ANY = f"b16 b32 b64 {INTEGERS} {FLOATS}"

# An opcode is one word of each part, where - is none. An operand is p, a width, or the number of a type.
FAMILIES = [
    (f"add sub mul | - rn rz | - ftz | - sat | {FLOATS}", "#0 #0 #0"),
    ("add sub mul | - sat | - ftz | - rm | f32", "#0 #0 #0"),
    (f"fma mad | - rn rp | - ftz | - sat relu | {FLOATS}", "#0 #0 #0 #0"),
    ("add sub | - rn rz | - sat | f32 | f16 bf16", "#0 #1 #0"),
    ("fma | - rn rz | - sat | f32 | f16 bf16", "#0 #1 #1 #0"),
    (f"div | - approx full rn rm | - ftz | {FLOATS}", "#0 #0 #0"),
    (f"sqrt rsqrt rcp ex2 lg2 sin cos tanh | - approx rn rz | - ftz | {FLOATS}", "#0 #0"),
    (f"neg abs not cnot brev | - ftz | {ANY}", "#0 #0"),
    (f"min max | - ftz | - NaN | - xorsign.abs | {FLOATS}", "#0 #0 #0"),
    ("min max | - ftz | - NaN | - abs | f32", "#0 #0 #0 #0"),
    (f"min max | - relu | {INTEGERS} u16x2 s16x2", "#0 #0 #0"),
    (f"add sub addc subc | - cc sat | {INTEGERS} u16x2 s16x2", "#0 #0 #0"),
    (f"mul mul24 | - lo hi | {INTEGERS}", "#0 #0 #0"),
    (f"mad madc mad24 | - lo hi | - cc sat | {INTEGERS}", "#0 #0 #0 #0"),
    (f"shl shr | {ANY}", "#0 #0 32"),
    (f"bmsk szext | - clamp wrap | b32 {INTEGERS}", "#0 #0 32"),
    (f"bfind | - shiftamt | {INTEGERS}", "32 #0"),
    ("prmt | b32 | - f4e b4e rc8 ecl ecr rc16", "32 32 32 32"),
    (f"testp | finite infinite number notanumber normal subnormal | {FLOATS}", "p #0"),
    (f"slct | - ftz | {ANY} | s32 f32", "#0 #0 #0 #1"),
    (f"setp | eq lt lo geu nan | - ftz | {COMPARED.replace('bf16x2', '').replace('f16x2', '')}", "p #0 #0"),
    (f"setp | ne hs num | xor | - ftz | {COMPARED}", "p|p #0 #0 p"),
    (f"set | eq gt ls neu | - ftz | u16 s32 f16 f16x2 bf16 bf16x2 f32 | {COMPARED}", "#0 #1 #1"),
    (f"set | eq | or | u16 u32 f16 f16x2 f32 | {COMPARED}", "#0 #1 #1 p"),
    (f"cvt | - rn rm rzi | - ftz | - sat | {SCALARS} | {SCALARS}", "#0 #1"),
    ("cvt | rn rz rm rna | - relu | - satfinite | f16 bf16 tf32 | f32", "#0 #1"),
    ("cvt | rn rz rm | - satfinite | - relu | f16x2 bf16x2 e4m3x2 e5m2x2 | f32", "#0 #1 #1"),
    ("cvt | rn rz | - satfinite | - relu | e4m3x2 e5m2x2 | f16x2", "#0 #1"),
    ("cvt | rn rz | - relu | f16x2 | e4m3x2 e5m2x2", "#0 #1"),
    ("cvt.pack.sat | u16 s16 u8 | s32", "32 32 32"),
    ("cvt.pack.sat | u16 u8 s8 u4 s4 u2 s2 | s32 | b32", "32 32 32 32"),
]
# The assembler takes these, but the ISA does not say what they give, so the emulator refuses them.
UNDOCUMENTED = re.compile(r"fma\.rp.*bf16|rcp\.r.\.ftz\.f64|(addc|subc|madc).*(16|sat)")


def width_of(t):
    return 16 if t[0] == "e" else int(re.search(r"\d+", t)[0]) * (2 if "x2" in t else 1)


def generated():
    """Each opcode, with the width of each operand."""
    for parts, operands in FAMILIES:
        for words in product(*map(str.split, parts.split("|"))):
            types = [word for word in words[1:] if re.search(r"\d", word)]
            widths = re.sub(r"#(\d)", lambda n, types=types: str(width_of(types[int(n[1])])), operands)
            yield ".".join(word for word in words if word != "-"), widths


def is_known(opcode, widths):
    """Whether the table has the form. If it does, the form must run, and give results of the right width."""
    widths = re.split("[ |]", widths)
    try:
        operation = operation_with(opcode, len(widths))
    except DeviceError as error:
        assert (error.reason, "does not know the instruction" in str(error)) == ("unknown-instruction", True)
        return False
    if len(operation.results + operation.sources) - operation.reads_carry - operation.writes_carry != len(
        widths
    ):
        return False
    for lengths in product((1, 3), repeat=min(2, len(operation.sources))):
        operands = [np.ones(n, DTYPES[t]) for t, n in zip(operation.sources, lengths * 3, strict=False)]
        with np.errstate(all="ignore"):
            results = operation.compute(*operands)
        for t, result in zip(operation.results, results if operation.results[1:] else [results], strict=True):
            assert (result.itemsize, len(result)) == (DTYPES[t].itemsize, max(lengths)), opcode
    return True


def test_every_form_runs_or_is_clearly_refused():
    known = {opcode for opcode, widths in generated() if is_known(opcode, widths)}
    assert {"cvt.rn.relu.satfinite.bf16.f32", "add.sat.ftz.rm.f32", "setp.num.xor.f16x2"} <= known
    assert not {"cvt.f32.f64", "add.sat.bf16", "mad.u32", "setp.lo.f32", "sin.approx.f64"} & known


@pytest.mark.drivers
@pytest.mark.skipif(not shutil.which("ptxas"), reason="it needs the CUDA toolkit's ptxas")
def test_the_table_has_the_forms_that_the_assembler_takes(tmp_path):
    forms = list(generated())
    head = ".version 8.8 .target sm_100 .address_size 64 .visible .entry k() { .reg .pred rp;"
    head += " .reg .b8 r8; .reg .b16 r16; .reg .b32 r32; .reg .b64 r64;"
    lines = [
        f"{code} {re.sub(r'(p|[0-9]+)', lambda w: 'r' + w[0], w.replace(' ', ','))};" for code, w in forms
    ]
    (tmp_path / "k.ptx").write_text("\n".join([head, *lines, "}"]))
    command = ["ptxas", "-arch=sm_100", "k.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    assert "Parsing error" not in log
    refused = {int(number) - 2 for number in re.findall(r"line (\d+); error", log)}
    disputed = [
        (form[0], n not in refused) for n, form in enumerate(forms) if is_known(*form) == (n in refused)
    ]
    assert [
        (code, is_legal) for code, is_legal in disputed if not (is_legal and UNDOCUMENTED.match(code))
    ] == []
