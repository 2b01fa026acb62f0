"""Holds the arguments to what the compiler says the kernel takes. A driver would run nearly anything."""

from collections.abc import Sequence

import numpy as np

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.source import Parameter, Signature, Source
from conformance.commands.check.arguments import TYPES_BY_NAME, Argument
from conformance.support.errors import UsageError, quoted

_SPACES = {"in": "buffer", "out": "buffer", "inout": "buffer", "local": "local", "value": "value"}
_AS_BITS = (("u16", "half"), ("u8", "fp8"), ("i8", "fp8"))
_FORMS = {"buffer": "in:{0}[N], out:{0}[N] or inout:{0}[N]", "local": "local:{0}[N]", "value": "{0}=VALUE"}


def bind(source: Source, signature: Signature, arguments: Sequence[Argument]) -> list[tuple[str, Argument]]:
    """Names each argument. In CUDA a local one is dynamic shared memory, which no parameter takes."""
    place, parameters = f"{source.path}: {source.entry}", signature.parameters
    passed = [
        n
        for n, a in enumerate(arguments)
        if a.role != "local" or LANGUAGES[source.language].passes_local_memory
    ]
    if len(passed) != len(parameters):
        listed = ", ".join(f"{p.spelled} {p.name}".strip() for p in parameters)
        raise UsageError(f"{place} takes {len(parameters)} argument(s), ({listed}), but got {len(passed)}")
    if signature.has_dynamic_shared and len(passed) == len(arguments):
        raise UsageError(f"{place} has an extern __shared__ array; give its size, as in local:f32[256]")
    names = [f"arg{n + 1}" for n in range(len(arguments))]
    fitted = list(arguments)
    for n, parameter in zip(passed, parameters, strict=True):
        if source.is_ptx:
            parameter = _of_ptx(parameter, arguments[n])
        names[n], fitted[n] = parameter.name or names[n], _padded(parameter, arguments[n])
        if remedy := _misfit(parameter, fitted[n]):
            given = f"argument {n + 1} is {quoted(arguments[n].spec, 200)}"
            raise UsageError(
                f"{place}: {given}, but the parameter is {parameter.spelled} {names[n]}; {remedy}"
            )
    return list(zip(names, fitted, strict=True))


def _of_ptx(parameter: Parameter, argument: Argument) -> Parameter:
    """Reads a parameter of PTX, which tells neither an address from a number nor an integer's sign."""
    if parameter.space == "other":
        is_value = argument.role == "value"
        parameter = parameter._replace(space="value" if is_value else "buffer", size=8 if is_value else None)
        return parameter._replace(element=None)
    return parameter if str(parameter.element).startswith("f") else parameter._replace(element=None)


def _padded(parameter: Parameter, argument: Argument) -> Argument:
    """Pads a vector of three, which in OpenCL takes the room of four."""
    lane, values = argument.type.dtype.itemsize, argument.values
    is_triple = argument.role == "value" and argument.size == 3 * lane and parameter.spelled.endswith("3")
    if is_triple and values is not None and parameter.size == 4 * lane:
        return argument._replace(length=4 * lane, values=np.pad(values, (0, lane)))
    return argument


def _misfit(parameter: Parameter, argument: Argument) -> str | None:
    if parameter.space == "other":
        return "images, samplers and queues cannot be given"
    if argument.file and parameter.space == "buffer" and not _is_alike(parameter, argument):
        dtype = TYPES_BY_NAME[str(parameter.element)].dtype
        return f"the file holds {argument.type.dtype}, so save it with .astype(numpy.{dtype})"
    if parameter.space != _SPACES[argument.role] or not _is_alike(parameter, argument):
        return "write " + _FORMS[parameter.space].format(parameter.element or "TYPE")
    if parameter.size not in (None, argument.size):
        return f"it takes {parameter.size} bytes, not {argument.size}"
    return None


def _is_alike(parameter: Parameter, argument: Argument) -> bool:
    """Says whether the types fit. Signs may differ if no value changes, and narrow floats pass as bits."""
    t, element = argument.type, parameter.element
    if element in (None, t.name) or (element, t.kind) in _AS_BITS:
        return True
    if not t.is_integer or element not in (f"i{t.width}", f"u{t.width}"):
        return False
    values = argument.values
    return argument.role != "value" or values is None or not (values.view(t.bits_dtype) & t.sign_bit).any()
