"""Names the source lines in PTX and in a compiler's log as the user would name them."""

import re
from collections.abc import Callable
from pathlib import Path

from conformance.backends.cuda.ptx.parse import code_of
from conformance.backends.cuda.ptx.places import FILE, files_in
from conformance.backends.includes import IncludeFolders
from conformance.backends.source import Source

_LINE = re.compile(r"\.loc\s+(\d+)\s+(\d+)")
_WARNING = re.compile(r"^(.+)\((\d+)\): warning #(\d+)-D: (.*)", re.MULTILINE)
_OF_THE_TOOLKIT = re.compile(
    r".*/(?:(?:bin/\.\.|targets/[^/]+)/include|include/cccl|conformance-headers[^/]*)/(.+)"
)
# The warnings about behaviour that is undefined: division by zero, shifts out of range, a missing return
# value, a subscript out of range, a variable that is not set, and the address of a local variable returned.
_OF_UNDEFINED_BEHAVIOUR = {39, 62, 63, 117, 175, 179, 549, 940, 1056}


def file_line(number: str, name: str) -> str:
    """Spells a `.file` directive. Only a quote, a backslash and a control character are escaped."""
    escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", name)
    return f'.file {number} "{escaped}"\n'


def kernel_of(ptx: str, entry: str, rename: Callable[[str], str] = str) -> str:
    """Gives the code that a kernel reaches, and behind it the `.file` directives of that code."""
    code = code_of(FILE.sub("", ptx), entry)
    used = set(re.findall(r"(?:\.loc|inlined_at)\s+(\d+)", code))
    files = [file_line(number, rename(name)) for number, name in files_in(ptx).items() if number in used]
    return "".join([code, "\n", *files])


def users_name(source: Source, folders: IncludeFolders, name: str) -> str:
    """Gives a file's name as the user knows it. A header of the toolkit is named like `<cuda_fp16.hpp>`."""
    if Path(folders.scratch, name) == Path(folders.scratch, source.name_in_logs):
        return source.path
    if (named := folders.as_named(name)) == name and (found := _OF_THE_TOOLKIT.fullmatch(name)):
        return f"<{found[1]}>"
    return str(Path(named.removeprefix(f"{folders.scratch}/")))


def warnings_in(log: str, debug_ptx: str, rename: Callable[[str], str]) -> tuple[tuple[str, str], ...]:
    """Picks the warnings of undefined behaviour that are about lines of this kernel's debug build."""
    files = files_in(debug_ptx)
    reached = {(files.get(number), line) for number, line in _LINE.findall(debug_ptx)}
    found = (
        (f"{rename(name)}:{line}", message.strip())
        for name, line, number, message in _WARNING.findall(log)
        if int(number) in _OF_UNDEFINED_BEHAVIOUR and (rename(name), line) in reached
    )
    return tuple(dict.fromkeys(found))
