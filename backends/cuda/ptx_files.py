"""Takes a user's PTX file: finds the kernel, reads what it takes, and has the assembler vouch for it."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from conformance.backends.cuda.limits import capability_of
from conformance.backends.cuda.nvcc import Nvcc
from conformance.backends.cuda.nvrtc import nvrtc_flags
from conformance.backends.cuda.places import file_line
from conformance.backends.cuda.ptx.places import files_in
from conformance.backends.source import Extent, Parameter, Source, in_three_dimensions
from conformance.support.errors import DeviceError, Unsupported, UsageError, quoted

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{")
_PARAMETER = re.compile(
    r"\.param\s+(?:\.align\s+\d+\s+)?\.([bsuf])(8|16|32|64|128)\s+(?:\.ptr\s*(?:\.[a-z]+\s*)*\d*\s+)?"
    r"([\w$%]+)\s*(?:\[(\d+)\])?"
)
_COMPONENT = re.compile(r"L?(B?)(\d+)")


def text_of(source: Source) -> str:
    """Gives the PTX without its comments, and with every line where it was."""
    text = re.sub(r"\r\n?", "\n", source.text)
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    if not re.match(r"\s*\.version\s+\d+\.\d+\s+\.target\s+sm_\d", text):
        raise UsageError(f"{source.path}: is not PTX, which starts with .version and .target")
    if not re.search(r"\.address_size\s+64\b", text):
        raise UsageError(f"{source.path}: has no `.address_size 64`, and only 64-bit PTX can be checked")
    return text + "\n"


def entries_in(ptx: str) -> dict[str, str]:
    """Gives each kernel's name as in its source, such as ns::scale, by its entry."""
    return {found[1]: _demangled(found[1]) for found in _ENTRY.finditer(ptx)}


def entry_named(source: Source, ptx: str) -> str:
    """Finds the kernel by its entry, or by its plain name if only one has that."""
    if source.entry in (entries := entries_in(ptx)):
        return source.entry
    name = source.entry.partition("<")[0]
    found = [entry for entry, plain in entries.items() if f"::{plain}".endswith(f"::{name}")]
    if not found:
        raise source.no_such_kernel(list(dict.fromkeys(entries.values())))
    if len(found) > 1 or name != source.entry:
        cause = f"PTX does not tell which kernel {quoted(source.entry)} is"
        raise UsageError(f"{source.path}: {cause}; name one of these entries: {', '.join(found)}")
    return found[0]


def _demangled(entry: str) -> str:
    """Reads the namespaces and the name of a mangled entry, up to its template's arguments."""
    if not (start := re.match("_ZN?", entry)):
        return entry
    parts: list[str] = []
    position = start.end()
    while (found := _COMPONENT.match(entry, position)) and (start[0] == "_ZN" or not parts):
        position = found.end() + int(found[2][:9])
        if not (part := entry[found.end() : position]).startswith("_GLOBAL__N") and not found[1]:
            parts.append(part)
    return "::".join(parts) or entry


def interface_of(source: Source, ptx: str, entry: str) -> tuple[tuple[Parameter, ...], Extent | None]:
    """Gives a kernel's parameters, and the group size that it requires."""
    head = next(found for found in _ENTRY.finditer(ptx) if found[1] == entry)
    texts = [text.strip() for text in (head[2] or "").split(",") if text.strip()]
    required = re.search(r"\.reqntid\s+(\d+(?:\s*,\s*\d+){0,2})", head[3])
    group = in_three_dimensions(tuple(map(int, required[1].split(",")))) if required else None
    if group and not all(group):
        raise UsageError(f"{source.path}: the .reqntid of {source.entry} is 0")
    return tuple(_parameter(source, text) for text in texts), group


def _parameter(source: Source, text: str) -> Parameter:
    if not (found := _PARAMETER.fullmatch(text)):
        raise UsageError(
            f"{source.path}: the parameter {quoted(text)} is not a number, an address or a struct"
        )
    kind, bits, name, count = found.groups()
    name = "" if re.search(r"_param_\d+$", name) else name
    if count:
        return Parameter(name, "value", f".{kind}{bits}[{count}]", None, int(bits) // 8 * int(count))
    if bits == "64" and kind != "f":  # an address or a number
        return Parameter(name, "other", ".u64", None, 8)
    return Parameter(name, "value", f".{kind}{bits}", f"f{bits}" if kind == "f" else None, int(bits) // 8)


def with_lines(source: Source, ptx: str) -> str:
    """Makes PTX that has no line information name its own lines."""
    if files_in(ptx):
        return ptx
    lines, is_between_statements = [], False
    for number, line in enumerate(ptx.split("\n"), 1):
        if is_between_statements and re.match(r"\s*(?:[\w$]+:\s+)?[@a-z][^:]*(?:::[^:]*)*$", line):
            lines.append(f".loc 1 {number} 0")
        lines.append(line)
        if code := line.strip():
            is_between_statements = code[-1] in ";:" or code in ("{", "}") or code.endswith("{")
    return "\n".join([*lines, file_line("1", source.path)])


def target_on(ptx: str, architecture: str) -> str:
    """Gives the architecture to assemble for, with the suffix that the PTX asks for, as in sm_90a."""
    number, suffix = re.findall(r"\.target\s+sm_(\d{1,4})([af]?)", ptx)[0]
    own = capability_of(architecture)
    is_in_reach = {"": True, "a": own == int(number), "f": own // 10 == int(number) // 10}[suffix]
    if int(number) > own or not is_in_reach:
        cause = f"the PTX is for sm_{number}{suffix}, and this device is sm_{own}"
        raise Unsupported("missing-capability", f"{cause}; `--backend ptx:sm_{number}` emulates the former")
    return f"sm_{own}{suffix}"


def assembled(
    source: Source, ptx: str, target: str, loosen: Sequence[str], compilers: Sequence[Nvcc]
) -> tuple[bytes, Nvcc] | None:
    """Assembles with the first compiler that knows this version of PTX, if one does."""
    # The assembler takes only ASCII.
    text = ptx.encode("ascii", errors="replace").decode()
    for nvcc in compilers:
        with TemporaryDirectory() as scratch:
            try:
                return nvcc.assemble(text, nvrtc_flags(target, loosen), Path(scratch)), nvcc
            except DeviceError as error:
                if not re.search(r"Unsupported \.version|Unsupported gpu architecture", error.message):
                    log = re.sub(r"ptxas PTX, line (\d+);", lambda n: f"{source.path}:{n[1]}:", error.message)
                    raise DeviceError(error.reason, log) from None
    return None
