"""Holds the arguments to what the compiler says the kernel takes. A driver would run nearly anything."""

from collections.abc import Sequence

import numpy as np

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.source import Parameter, Signature, Source
from conformance.commands.check.arguments import BUFFER_ROLES, TYPES_BY_NAME, Argument
from conformance.support.errors import UsageError, quoted

Bound = list[Parameter | None]  # for each argument

_SPACES = dict.fromkeys((*BUFFER_ROLES, "null"), "buffer") | {n: n for n in ("local", "value", "sampler")}
_AS_BITS = (("u16", "half"), ("u8", "fp8"), ("i8", "fp8"))
_FORMS = {"buffer": "in:{0}[N], out:{0}[N] or inout:{0}[N]", "local": "local:{0}[N]", "value": "{0}=VALUE"}
_FORMS |= {"sampler": "sampler=nearest or sampler=linear,repeat,normalized"}
TEXELS = ("f32", "f16", "i8", "i16", "i32", "u8", "u16", "u32")


def bind(source: Source, signature: Signature, arguments: Sequence[Argument]) -> Bound:
    """Finds each argument's parameter. In CUDA a local one is dynamic shared memory, which none takes."""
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
    bound: Bound = [None] * len(arguments)
    for n, parameter in zip(passed, parameters, strict=True):
        bound[n] = parameter = _of_ptx(parameter, arguments[n]) if source.is_ptx else parameter
        if remedy := _misfit(parameter, as_taken(parameter, arguments[n])):
            given, name = (
                f"argument {n + 1} is {quoted(arguments[n].spec, 200)}",
                parameter.name or f"arg{n + 1}",
            )
            raise UsageError(f"{place}: {given}, but the parameter is {parameter.spelled} {name}; {remedy}")
    return bound


def _of_ptx(parameter: Parameter, argument: Argument) -> Parameter:
    """Reads a parameter of PTX, which tells neither an address from a number nor an integer's sign."""
    if parameter.space == "other":
        if argument.role == "value":
            return parameter._replace(space="value", element=None, size=8)
        return parameter._replace(space="buffer", element=None, size=None)
    if parameter.spelled[:2] in (".u", ".s") and argument.type.is_integer:
        return parameter._replace(element=None)
    return parameter


def image_dimensions(parameter: Parameter) -> int:
    """Counts an image's sizes, with that of an array of images and without its channels."""
    return 1 + ("2d" in parameter.spelled) + 2 * ("3d" in parameter.spelled) + ("array" in parameter.spelled)


def as_taken(parameter: Parameter | None, argument: Argument) -> Argument:
    """Pads a vector of three, which in OpenCL takes the room of four, and gives an image its one channel."""
    if parameter is None:
        return argument
    if parameter.space == "image" and len(argument.shape) == image_dimensions(parameter):
        return argument._replace(shape=(*argument.shape, 1))
    lane, values = argument.type.dtype.itemsize, argument.values
    is_triple = argument.role == "value" and argument.size == 3 * lane and parameter.spelled.endswith("3")
    if is_triple and values is not None and parameter.size == 4 * lane:
        return argument._replace(length=4 * lane, values=np.pad(values, (0, lane)))
    return argument


def _misfit(parameter: Parameter, argument: Argument) -> str | None:
    if parameter.space == "other":
        return "a parameter of this kind cannot be given"
    if parameter.space == "image":
        return _image_misfit(parameter, argument)
    if argument.file and parameter.space == "buffer" and not _is_alike(parameter, argument):
        dtype = TYPES_BY_NAME[str(parameter.element)].dtype
        return f"the file holds {argument.type.dtype}, so save it with .astype(numpy.{dtype})"
    if parameter.space != _SPACES[argument.role] or not _is_alike(parameter, argument):
        return "write " + _FORMS[parameter.space].format(parameter.element or "TYPE")
    if parameter.size not in (None, argument.size):
        return f"it takes {parameter.size} bytes, not {argument.size}"
    return None


def _image_misfit(parameter: Parameter, argument: Argument) -> str | None:
    dimensions, shape = image_dimensions(parameter), argument.shape
    if argument.role not in BUFFER_ROLES or len(shape) != dimensions + 1 or shape[-1] not in (1, 2, 4):
        sizes = ",".join(["LAYERS", "HEIGHT", "WIDTH"][-dimensions:])
        return f"write {'in' if parameter.is_const else 'out'}:f32[{sizes},CHANNELS], with 1, 2 or 4 channels"
    if argument.type.name not in TEXELS:
        return f"an image holds one of {', '.join(TEXELS)}"
    return None


def _is_alike(parameter: Parameter, argument: Argument) -> bool:
    """Says whether the types fit. Signs may differ if no value changes, and narrow floats pass as bits."""
    t, element = argument.type, parameter.element
    is_bytes = element in ("i8", "u8") and parameter.space != "value"  # through which C may reach any type
    if element in (None, t.name) or (element, t.kind) in _AS_BITS or is_bytes or argument.role == "null":
        return True
    if not t.is_integer or element not in (f"i{t.width}", f"u{t.width}"):
        return False
    values = argument.values
    return argument.role != "value" or values is None or not (values.view(t.bits_dtype) & t.sign_bit).any()
