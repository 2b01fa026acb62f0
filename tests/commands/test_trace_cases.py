"""From a captured launch to a saved case, and from the case to the cause."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from conformance.backends.interface import Options
from conformance.commands.check.request import request_for_file
from conformance.commands.check.subjects import SourceSubject
from conformance.commands.trace.build_options import flags_of, loose_options
from conformance.commands.trace.captures import Captured
from conformance.commands.trace.cases import NotSavable, save_case
from conformance.commands.trace.checking import checked, suspected
from conformance.commands.trace.entries import Argument, Build, Launch, Unit
from conformance.report.verdict import verdict_of

X = np.linspace(0.1, 7, 64, dtype=np.float32) ** 3
ID = "size_t i = get_global_id(0);"
SCALE = f"kernel void k(global const float *x, global float *y) {{\n  {ID}\n  y[i] = 2 * x[i];\n}}\n"
ATOMIC = f"""kernel void k(global const float *x, global float *y) {{
  {ID} volatile global uint *p = (volatile global uint *)y; uint old, seen = FIRST;
  do {{ old = seen;
    seen = atomic_cmpxchg(p, old, as_uint(as_float(old) + x[i]));
  }} while (seen != old);
}}"""


def buffer(name, values, spelled="float*", unset=False, **fields):
    data = np.ascontiguousarray(values).view(np.uint8).ravel()
    fields = {"role": "buffer", "before": "a", "after": "a" if fields.get("is_const") else "b"} | fields
    return (
        Argument(name=name, type=spelled, size=data.size, **fields),
        data,
        np.broadcast_to(unset, data.shape),
    )


def value(spelled, data, role="value"):
    return (Argument(role=role, type=spelled, size=len(bytes(data)), value=bytes(data).hex()),)


IN, OUT = buffer("x", X, is_const=True), buffer("y", X, unset=True)


def capture(source, *given, options="", folder="/absent", name="k", **sizes):
    given = given or (IN, OUT)
    units = (Unit(source, options),) if isinstance(source, str) else tuple(source)
    sizes = {"threads": (64,), "group": (16,)} | sizes
    launch = Launch(api="opencl", name=name, thread="1.1", arguments=tuple(g[0] for g in given), **sizes)
    contents, unset = ({n: g[part] for n, g in enumerate(given) if g[1:]} for part in (1, 2))
    return Captured(7, launch, Build(id="b", units=units, folder=str(folder)), contents, unset)


@pytest.fixture
def saved(tmp_path):
    (folder := tmp_path / "saved cases").mkdir()
    return folder


@pytest.fixture
def explain(saved):
    def run(captured, *icds):
        case = save_case(captured, saved)
        return checked(captured, case, Options(icds=icds), across_drivers=len(icds) > 1)

    return run


@pytest.fixture
def outputs(saved, opencl):
    """Runs a saved case once, as `check` builds it."""

    def run(captured):
        built = SourceSubject(request_for_file(save_case(captured, saved))).build(opencl)
        return built.run(built.groups[0], 0xA5)

    return run


def verdict(explanation):
    return verdict_of(explanation.findings.results, explanation.findings.unchecked)


def test_every_kind_of_argument_reaches_the_kernel_bit_for_bit(outputs, saved):
    source = """
    #ifdef cl_khr_fp64
    typedef double real;
    #endif
    typedef float2 pair; typedef struct { char c; long n; } S; typedef enum { A = -1 } E;
    kernel void k(global ulong *o, global const real *r, global const pair *p, constant S *ss, float nan,
                  int3 v, S s, E e, real small, local pair *room, global int *none, global const int *odd,
                  read_only image2d_t picture, sampler_t how) {
      room[1] = p[1]; o[0] = as_ulong(r[1]); o[1] = as_uint(room[1].y); o[2] = ss[1].n; o[3] = as_uint(nan);
      o[4] = v.z; o[5] = s.n; o[6] = e; o[7] = as_ulong(small); o[8] = !none; o[9] = odd[1];
      o[10] = read_imageui(picture, how, (int2)(9, 1)).y;
    }"""
    texels = np.arange(24, dtype=np.uint8)
    found = outputs(
        capture(
            source,
            buffer("o", np.zeros(11, np.uint64), "ulong*"),
            buffer("r", np.array([1, 2], np.uint64), "real*", is_const=True),
            buffer("p", np.arange(4, dtype=np.uint32), "pair*", is_const=True),
            buffer("ss", np.arange(4) * 11, "S*", is_const=True),
            value("float", np.uint32(0x7FA00001).tobytes()),
            value("int3", np.array([1, 2, -3, 0], np.int32)),
            value("S", np.array([1, 1 << 40]), "struct"),
            value("E", np.int32(-1).tobytes(), "struct"),
            value("real", np.uint64(5).tobytes(), "struct"),
            (Argument(role="local", type="pair*", size=18),),
            (Argument(role="null", type="int*"),),
            buffer("odd", np.arange(10, dtype=np.uint8), "int*", is_const=True),
            buffer("picture", texels, "image2d_t", role="image", value="u8", shape=(2, 3, 4), is_const=True),
            (Argument(role="sampler", value="nearest,clamp_to_edge,unnormalized"),),
            threads=(1,),
            group=(),
        )
    )
    assert list(found) == ["o"]
    assert found["o"].view(np.int64).tolist() == [2, 3, 33, 0x7FA00001, -3, 1 << 40, -1, 5, 1, 0x07060504, 21]
    assert [path.name for path in saved.glob("*.toml")] == ["launch-7-k.toml"]


def test_an_offset_and_one_buffer_given_twice_are_kept(outputs):
    source = (
        f"kernel void k(global int *a, global uint *b) {{ {ID} a[i] = i; b[i] += get_global_offset(0); }}"
    )
    given = [buffer(n, np.zeros(8, np.int32), t, memory=1) for n, t in (("a", "int*"), ("b", "uint*"))]
    found = outputs(capture(source, *given, threads=(5,), group=(2,), offset=(3,)))
    assert {name: values.tolist() for name, values in found.items()} == {"a": [0, 0, 0, 6, 7, 8, 9, 10]}


def test_linked_units_keep_their_own_macros_and_need_none_of_the_users_files(outputs, saved, tmp_path):
    (tmp_path / "my headers/sub").mkdir(parents=True)
    (tmp_path / "my headers/sub/a.h").write_bytes(b'\xef\xbb\xbf#include "../b.h"\r\n')
    (tmp_path / "my headers/b.h").write_text("#define B 300")
    (tmp_path / "first.h").write_text("#define FIRST 4000")
    shared = {"lib/shared.h": "typedef struct { int n; } S; int other(S s);"}
    own = '#include "lib/shared.h"\nstatic int own(void) { return N; }\n'
    kernel = "kernel void k(global int *y) { S s = {1}; y[0] = other(s); y[1] = own() + B + FIRST + M; }"
    units = [
        Unit(
            f"{own}#include HEADER\n#ifndef M\n#define M 50000\n#endif\n{kernel}",
            r'-D "N=(1 + 1)" -I "my headers" -DHEADER=\"sub/a.h\" -include first.h -cl-std=CL2.0',
            shared,
        ),
        Unit(f"#define M 1\n{own}int other(S s) {{ return s.n + own() + M; }}", "-DN=70", shared),
    ]
    captured = capture(
        units, buffer("y", np.zeros(2, np.int32), "int*"), folder=tmp_path, threads=(1,), group=()
    )
    assert outputs(captured)["y"].tolist() == [72, 54302]
    settings = tomllib.loads((saved / "launch-7-k.toml").read_text())
    assert settings["std"] == "CL2.0"
    assert "includes" not in settings


@pytest.mark.parametrize(
    ("captured", "words"),
    [
        (capture([]), "from a binary"),
        (capture(SCALE, buffer("x", X, memory=1), buffer("y", X, memory=1, offset=4)), "overlap in part"),
        (capture(SCALE, buffer("x", X, memory=1), buffer("y", X, "int*", memory=1)), "different types"),
        (capture(SCALE, buffer("x", X, role="image", value="0x10b5/0x10d2", shape=(8, 8, 4))), "format"),
        (capture(SCALE.replace("global_id", "local_id"), group=(48,)), "last group is smaller"),
        (capture(SCALE, threads=(1 << 30,)), "1,073,741,824 threads"),
        (capture(SCALE, options="-cl-std=CLC++"), "CLC"),
        (capture(SCALE, options="-include gone.h"), "no longer there"),
        (capture(SCALE, name="../k"), "a function's name"),
        (capture(SCALE, value("int", b"")), "not known"),
        (capture([Unit(f"struct S {{ int n; }};\n{text}") for text in (SCALE, "")]), "redefinition"),
        (capture([Unit('#include "h"', f"-DN={n}", {"h": "#define M N"}) for n in (1, 2)]), "values of N"),
    ],
)
def test_a_launch_that_no_case_would_be_faithful_to_is_refused(captured, words, saved):
    with pytest.raises(NotSavable, match=words):
        save_case(captured, saved)
    assert not list(saved.iterdir())


@pytest.mark.parametrize(
    ("file", "before", "after", "prefix", "suffix"),
    [
        (
            "kernels/scale.cl",
            "// a comment\r\n",
            "",
            "#define A 1\n#define B 2\n#line 1\n// a comment\n",
            "\n//",
        ),
        ("host.py", 'import os\n\nSOURCE = """', '"""\n', "", "\n\nconstant int cache_buster = 0;"),
    ],
)
def test_the_saved_copy_has_the_line_numbers_of_the_users_file(file, before, after, prefix, suffix, saved):
    (path := saved.parent / file).parent.mkdir(exist_ok=True)
    path.write_text(before + SCALE + after)
    for _ in range(2):  # an earlier copy is not taken for the user's file
        case = save_case(capture(prefix + SCALE + suffix, folder=saved.parent), saved)
    assert file in case.read_text()
    copy = case.with_suffix(".cl").read_text().splitlines()
    assert copy.index("  y[i] = 2 * x[i];") == path.read_text().splitlines().index("  y[i] = 2 * x[i];")


def test_a_read_of_unset_bytes_is_traced_to_the_users_line(explain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.cl").write_text(source := SCALE.replace("] = 2", "] += 2"))
    partly = buffer("y", X, unset=np.arange(256) // 4 == 9)
    found = explain(capture(f"#define UNUSED\n{source}", IN, partly, folder=tmp_path))
    assert (verdict(found), found.diagnosis) == ("fail", "uninitialised")
    assert found.cause == "add.cl:3: the kernel reads bytes of 'y' that were never set"
    assert {result.launch for result in found.findings.results} == {7}
    (passage,) = found.findings.excerpts[0].passages
    assert (passage.file, passage.lines[3 - passage.first_line]) == ("add.cl", "  y[i] += 2 * x[i];")
    assert found.command.endswith("saved cases/launch-7-k.toml'")


def test_bytes_that_are_left_unwritten_are_no_failure(explain):
    source = f"kernel void k(global const uchar *x, global uchar *y) {{ {ID} y[3 * i] = x[i]; }}"
    x = buffer("x", np.resize(np.uint8([0xA5, 0x5A, 0]), 68), "uchar*", np.arange(68) >= 64, is_const=True)
    found = explain(capture(source, x, buffer("y", X, "uchar*", unset=True)))
    assert (verdict(found), found.diagnosis) == ("pass", None)


def test_a_case_that_check_refuses_is_said_and_not_raised(explain):
    found = explain(capture(SCALE, IN))
    assert verdict(found) == "incomplete"
    assert "takes 2 argument(s)" in found.findings.unchecked[0]


@pytest.mark.drivers
@pytest.mark.parametrize(
    ("source", "options", "diagnosis", "line", "outcome"),
    [
        (ATOMIC, "-DFIRST=0", "float-atomic", 4, "fail"),
        (ATOMIC, "-DFIRST=*p", "float-atomic", 4, "fail"),
        ("#line 90\n" + SCALE.replace("y[i] =", "y[0] +="), "", "data-race", 4, "fail"),
        (SCALE.replace("2 * x[i]", "sin(x[i]) + pow(x[i], 0.3f)"), "", "vendor-math", 3, "fail"),
        (SCALE.replace("2 * x[i]", "x[i] * x[i] - x[i ^ 1]"), "", "fma", 3, "pass"),
        (SCALE.replace("2 * x[i]", "x[i] / 3 / 7"), "-cl-fast-relaxed-math", "fast-math", 3, "pass"),
    ],
)
def test_each_cause_is_named_at_its_line(source, options, diagnosis, line, outcome, explain, icd):
    x = np.random.default_rng(0).normal(size=4096).astype(np.float32) ** 3
    given = buffer("x", x, is_const=True), buffer("y", x)
    captured = capture(source, *given, options=options, threads=x.shape)
    found = explain(captured, icd("intel"), icd("pocl-7.1"))
    assert (verdict(found), found.diagnosis) == (outcome, diagnosis)
    assert f"launch-7-k.cl:{line}" in found.cause
    assert found.remedy
    assert found.command.count("--icd") == len(found.backends) == 2


@pytest.mark.drivers
def test_a_large_launch_with_an_offset_and_atomics_passes_with_two_groups_watched(explain, icd):
    source = f"kernel void k(global int *y) {{ {ID} atomic_add(y + i, i); }}"
    y = buffer("y", np.zeros((1 << 21) + 5, np.int32), "int*")
    found = explain(capture(source, y, threads=(1 << 21,), group=(), offset=(5,)), icd("intel"))
    assert (verdict(found), found.diagnosis) == ("pass", None)
    assert any("first and last group" in caution.message for caution in found.findings.warnings)


@pytest.mark.drivers
def test_a_race_is_found_in_a_group_as_large_as_a_cpu_takes(explain, icd):
    source = f"kernel void k(global int *y) {{ {ID} local int t[2048]; t[i] = i; y[i] = t[i ^ 1]; }}"
    y = buffer("y", np.zeros(2048, np.int32), "int*")
    assert explain(capture(source, y, threads=(2048,), group=(2048,)), icd("intel")).diagnosis == "data-race"


@pytest.mark.parametrize(
    ("source", "options", "across", "diagnosis", "place"),
    [
        (ATOMIC, "-DFIRST=0", False, "float-atomic", "<source>:4: "),
        (SCALE.replace("2 *", "exp(2.0f) *"), "", True, "vendor-math", "<source>:3: exp"),
        (SCALE.replace("2 *", "exp(2.0f) *"), "", False, None, ""),
        (SCALE.replace("2 *", "1 - 3 *"), "", True, "fma", "<source>:3: "),
        ("#pragma OPENCL FP_CONTRACT OFF\n" + SCALE.replace("2 *", "1 - 3 *"), "", True, None, ""),
        (SCALE.replace("2 *", "2 /"), "", True, "vendor-math", "<source>:3: division"),
        (SCALE.replace("2 *", "2 /"), "-cl-fp32-correctly-rounded-divide-sqrt", True, None, ""),
        (SCALE, "-cl-denorms-are-zero", True, "ftz", "-cl-denorms-are-zero"),
    ],
)
def test_the_source_alone_gives_a_suspect(source, options, across, diagnosis, place):
    _, launch, build, *_ = capture(source, options=options)
    found = suspected(launch, build, across_drivers=across)
    assert found.diagnosis == diagnosis
    assert found.cause.startswith(place)
    assert not found.findings.results


@pytest.mark.parametrize("directive", ['#include "{}"', "#/**/inc\\\nlude <{}>", '%:import "{}"', ""])
def test_a_record_from_elsewhere_opens_no_file_that_it_names(directive, tmp_path):
    (private := tmp_path / "private.h").write_text("float f(float x) { return tan(x); /* private */ }")
    text = f'{directive.format(private)}\n#include "own.h"\n' + SCALE.replace("2 * x[i]", "f(g(x[i]))")
    unit = Unit(
        text, "" if directive else f"-include {private}", {"own.h": "float g(float x) { return cos(x); }"}
    )
    _, launch, build, *_ = capture([unit], folder=tmp_path)
    found = suspected(launch, build, across_drivers=True)
    assert found.cause.startswith("own.h:1: cos")
    assert "tan" not in found.cause
    assert "/* private" not in repr(found)


def test_a_record_is_quoted_as_it_stands():
    source = SCALE.replace("void k", "void embed").replace("2 * x[i];", "tan(x[i]); // include the sign")
    _, launch, build, *_ = capture(source + "void unused(float x) { cos(x); }", name="embed")
    found = suspected(launch, build, across_drivers=True)
    assert "cos" not in found.cause
    assert found.findings.excerpts[0].passages[0].lines[:4] == tuple(source.splitlines())


def test_options_are_split_as_drivers_split_them():
    flags = flags_of(r"""-DA="x y" -D B -DC='c' -D"S=\"s\"" -DGONE -U GONE -I"a b" -I 'c d' -w""")
    assert list(flags.defines.values()) == ["A=x y", "B", "C='c'", 'S="s"']
    assert (flags.folders, flags.others) == (["a b", "c d"], ["-w"])


def test_loose_options_are_told_once_and_only_as_options():
    units = (Unit("", "-cl-mad-enable -DX=-cl-fast-relaxed-math"), Unit("", "-cl-mad-enable -cl-opt-disable"))
    found = loose_options(Build(id="", units=units, link_options="-cl-denorms-are-zero"))
    assert [(c.kind, c.message.split()[5]) for c in found] == [
        ("fma", "-cl-mad-enable,"),
        ("ftz", "-cl-denorms-are-zero,"),
    ]
