"""Rewrites an OpenCL kernel so that what the language leaves open shows in its bytes."""

from collections.abc import Mapping

from conformance.backends.opencl.variants import GROUPS_ONLY
from conformance.backends.source import Source
from conformance.commands.check.code import Conversion, Variable
from conformance.commands.check.parsing import Edit, edited, text_of
from conformance.commands.check.reading import code_of

_FILL = (
    " for (uint conformance_n = 0; conformance_n < sizeof({name}); conformance_n++)"
    " ((volatile {space} uchar *)&{name})[conformance_n] = {byte};"
)
_DECLARATOR = ", *{name} = ({{{fill} (__typeof__({name}))0; }})"
_FIRST_THREAD = " if (!(get_local_id(0) | get_local_id(1) | get_local_id(2)))"
_BARRIER = " barrier(CLK_LOCAL_MEM_FENCE);"
_ROUNDERS = {"rtz": "trunc", "rte": "rint", "rtp": "ceil", "rtn": "floor"}
_WIDTHS = {"char": 8, "short": 16, "int": 32, "long": 64}


def with_variables_set(source: Source, byte: int, others: Mapping[Variable, int] = {}) -> Source:
    """Makes each variable that has no initialiser start as this byte, or as its own in `others`.

    Filling local memory from an earlier launch is not enough: a driver may clear it, or keep it on a stack.
    """
    edits, moved = [], set()
    for variable in code_of(source).variables:
        (file, start, end, _), space = variable.declaration, "local" if variable.is_local else "private"
        name = "conformance_result" if variable.result_type else variable.name
        fill = _FILL.format(name=name, space=space, byte=others.get(variable, byte))
        if variable.result_type:
            fill = f" {{ {variable.result_type} {name};{fill} return {name}; }}"
        elif variable.is_inline:
            fill = _DECLARATOR.format(name=f"conformance_after_{name}", fill=fill)
        if (top := variable.ahead_of_returns) is not None and variable.declaration not in moved:
            moved.add(variable.declaration)  # every thread has to reach the barrier
            text = text_of(source, file)[start:end].decode(errors="surrogateescape")
            edits += [Edit(file, top, top, text), Edit(file, start, end, "")]
        at = end if top is None else top
        edits.append(Edit(file, at, at, _FIRST_THREAD + fill + _BARRIER if variable.is_local else fill))
    return edited(source, edits)


def mirrored(source: Source) -> Source:
    """Makes threads count from the other end. A scan or a shuffle would see that, so then only groups do."""
    code = code_of(source)
    across = {name for name in code.called if name.startswith("work_group_")} - {"work_group_barrier"}
    defines = (*source.defines, *[GROUPS_ONLY] * bool(code.lane_calls or across))
    return source._replace(mirrored=True, defines=defines)


def with_strict_pragmas(source: Source) -> Source:
    return edited(source, [edit for _, edit in code_of(source).loose_pragmas])


def with_conversions_marked(source: Source, marks: Mapping[Conversion, int]) -> Source:
    """Makes each of these conversions give its mark wherever its operand is out of range."""
    edits = []
    for conversion in (each for each in code_of(source).conversions if each in marks):
        (file, start, end, _), target, rounding, _ = conversion
        width = _WIDTHS[target.removeprefix("u")]
        low, high = (
            ("0.0f", f"0x1p{width}f") if target[0] == "u" else (f"-0x1p{width - 1}f", f"0x1p{width - 1}f")
        )
        whole, own = f"{_ROUNDERS[rounding]}(conformance_x)", "(__typeof__(conformance_x))"
        test = f"{whole} >= {own}{low} && {whole} < {own}{high}"
        edits.append(Edit(file, start, start, "({ __auto_type conformance_x = +("))
        edits.append(Edit(file, end, end, f"); {test} ? conformance_x : {own}{marks[conversion]}; }})"))
    return edited(source, edits)
