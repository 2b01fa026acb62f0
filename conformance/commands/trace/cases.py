"""Saves a captured OpenCL launch as a case that `check` runs."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import numpy as np
from clang import cindex

from conformance.backends.source import Source, spell_extent
from conformance.commands.check.arguments import MAX_ARGUMENTS, MAX_BYTES
from conformance.commands.check.macros import choices_of, driver_macros
from conformance.commands.check.parsing import Parsed, kind_of
from conformance.commands.check.reading import code_of
from conformance.commands.check.request import CheckRequest
from conformance.commands.trace.captures import Captured
from conformance.commands.trace.case_arguments import CaseArguments
from conformance.commands.trace.copies import Copies
from conformance.commands.trace.copies import NotSavable as NotSavable
from conformance.commands.trace.entries import Launch
from conformance.commands.trace.suspects import group_calls
from conformance.ops.ir.launch import MAX_ELEMENTS
from conformance.support.errors import UsageError, quoted
from conformance.support.files import write_atomically


def stem_of(captured: Captured) -> str:
    """Gives the start of the name of each of a case's files."""
    plain = re.sub(r"\W", "_", captured.launch.name, flags=re.ASCII)[:60]
    return f"launch-{captured.place}-{plain}"


def save_case(captured: Captured, folder: Path) -> Path:
    """Writes the case's files, and last its TOML file, whose path it gives. A refusal writes nothing."""
    launch, stem = captured.launch, stem_of(captured)
    copies = Copies(captured.build, launch.name, stem, captured.folders)
    _check_limits(launch, copies)
    source = copies.source_in(folder)
    arguments = CaseArguments(captured, _declared_types(source, len(captured.build.units)), stem)
    text = "\n".join([*_lines(captured, copies, arguments, _sizes(launch, source)), ""])
    for name, copy in copies.files.items():
        write_atomically(folder / name, copy.text.encode(), durable=False)
    for name, array in arguments.arrays.items():
        np.save(file := io.BytesIO(), array)
        write_atomically(folder / name, file.getvalue(), durable=False)
    write_atomically(case := folder / f"{stem}.toml", text.encode())
    return case


def _check_limits(launch: Launch, copies: Copies) -> None:
    if not launch.threads or not 0 < prod(launch.threads) <= MAX_ELEMENTS:
        count = prod(launch.threads or [0])
        raise NotSavable(f"it has {count:,} threads, and `check` takes from 1 to {MAX_ELEMENTS:,}")
    size = sum({(a.memory, a.offset, a.size): a.size for a in launch.arguments}.values())
    if size > MAX_BYTES or len(launch.arguments) > MAX_ARGUMENTS:
        raise NotSavable(f"`check` takes up to {MAX_ARGUMENTS} arguments, of {MAX_BYTES >> 30} GiB in all")
    if not re.fullmatch(r"(CL\d\.\d)?", copies.standard):
        raise NotSavable(f"`check` does not build the language {quoted(copies.standard)}")
    try:
        CheckRequest("check", defines=tuple(copies.defines)).check_build([launch.name])
    except UsageError as error:
        raise NotSavable(f"`check` would refuse it: {error}") from None


def _declared_types(source: Source, units: int) -> list[str]:
    """Spells the kernel's parameters' types without typedefs, as a driver with every extension has them."""
    try:
        parsed = Parsed(source)
        if tested := driver_macros(source, list(parsed.files())):
            parsed = Parsed(source, *choices_of(tested)[0])
    except cindex.TranslationUnitLoadError:
        return []
    for complaint in parsed.unit.diagnostics if units > 1 else ():
        if re.search("redefinition|conflicting types", complaint.spelling):
            raise NotSavable(f"its units cannot be built as one source: {complaint.spelling}")
    for cursor in parsed.unit.cursor.get_children():
        if kind_of(cursor) == "FUNCTION_DECL" and cursor.spelling == source.entry and cursor.is_definition():
            return [parameter.type.get_canonical().spelling for parameter in cursor.get_arguments()]
    return []


def _sizes(launch: Launch, source: Source) -> dict[str, object]:
    """Gives the launch's sizes. With no `local`, `check` picks a group size that divides them."""
    sizes: dict[str, object] = {"global": list(launch.threads)}
    if not launch.group:
        return sizes
    if len(launch.group) != len(launch.threads) or not all(launch.group):
        raise NotSavable(f"its groups of {spell_extent(launch.group)} do not fit its threads")
    if not any(count % size for count, size in zip(launch.threads, launch.group, strict=True)):
        return sizes | {"local": [spell_extent(launch.group)]}
    code = code_of(source)
    if code.cooperates or group_calls(code) or any(a.role == "local" for a in launch.arguments):
        raise NotSavable("its last group is smaller than the others, and the kernel depends on its groups")
    return sizes


def _lines(
    captured: Captured, copies: Copies, arguments: CaseArguments, sizes: Mapping[str, object]
) -> Iterator[str]:
    launch, buffers = captured.launch, arguments.buffers
    yield f"# Launch {captured.place} of a traced program, with its real inputs."
    for name, copy in copies.files.items():
        if copy.origin:
            yield f"# {name} has the lines of {_toml(copy.origin)}."
    built = {"defines": copies.defines, "pre_includes": copies.pre_includes, "std": copies.standard}
    yield from _keys({"source": copies.main, **built, **sizes})
    is_plain = len(buffers) == sum(word in buffers for word in arguments.words) and not any(launch.offset)
    if is_plain:
        yield from _keys({"kernel": launch.name, "args": [buffers.get(w, w) for w in arguments.words]})
        return
    # Only a launch of a sequence takes an offset, or one buffer twice.
    offset = list(launch.offset) if any(launch.offset) else []
    yield from ["", "[buffers]", *_keys(buffers), "", "[[launch]]"]
    yield from _keys({"kernel": launch.name, "args": arguments.words, "offset": offset})


def _keys(values: Mapping[str, object]) -> Iterator[str]:
    for key, value in values.items():
        if key == "args" and isinstance(value, list):
            yield from ["args = [", *(f"    {_toml(word)}," for word in value), "]"]
        elif value:
            yield f"{key} = {_toml(value)}"


def _toml(value: object) -> str:
    spelled = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return spelled.encode(errors="replace").decode()
