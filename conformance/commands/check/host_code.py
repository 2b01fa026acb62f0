"""Leaves `main` and its helpers out of a CUDA file, since NVRTC takes no host code."""

import re
from collections.abc import Iterator

from conformance.backends.source import Signature, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.scanning import DIRECTIVE, blank, reachable_code, without_comments
from conformance.support.errors import DeviceError

_OF_THE_DEVICE = re.compile(r"\b__(?:global|device|constant|shared|managed)__\b")
_OPENS_A_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w\s:]*|extern\s*)")
_REFUSED = "is considered a host"


def signature_on(backend: WorkerBackend, source: Source) -> Signature:
    """Builds without the host code. A compiler stops after so many errors, so it may take several tries."""
    while True:
        try:
            return backend._build_source(source)
        except DeviceError as error:
            if error.reason != "build-failed" or not (rest := without_host_code(source, str(error))):
                raise
            source = rest


def without_host_code(source: Source, log: str) -> Source | None:
    """Blanks each declaration that the compiler refused and the kernel does not use. None if there is none.

    What the compiler accepted is never touched, and every line keeps its number.
    """
    if _REFUSED not in log:
        return None
    refused = {int(n) for n in re.findall(rf"(?m)^{re.escape(source.name_in_logs)}\((\d+)\): error", log)}
    text = re.sub(r"\r\n?", "\n", source.text)
    code = DIRECTIVE.sub(blank, without_comments(text))
    used = [d.text.split() for d in reachable_code(source) if d.path == source.path and not d.is_macro]
    kept, line, position = list(text), 1, 0
    for start, end in _declarations(code):
        line, position, own = line + code.count("\n", position, start), start, code[start:end]
        is_refused = not refused.isdisjoint(range(line, line + own.count("\n") + 1))
        if is_refused and not _OF_THE_DEVICE.search(own) and own.split() not in used:
            kept[start:end] = _only_directives(text[start:end])
    return None if "".join(kept) == text else source._replace(text="".join(kept))


def _only_directives(text: str) -> str:
    """Blanks all but the directives. They stay, since an #if may close outside the declaration."""
    kept = re.sub(r"[^\n]", " ", text)
    for found in DIRECTIVE.finditer(without_comments(text)):
        line = re.sub(r"/\*(?!.*\*/).*", blank, text[found.start() : found.end()])  # no comment is left open
        kept = kept[: found.start()] + line + kept[found.end() :]
    return kept


def _declarations(code: str) -> Iterator[tuple[int, int]]:
    """Finds the declarations of the file, of its namespaces and of its extern "C" blocks."""
    start = depth = 0
    for mark in re.finditer(r"[{};]", code):
        if not depth and (mark[0] == "}" or _OPENS_A_SCOPE.fullmatch(code, start, mark.start())):
            start = mark.end()
            continue
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if not depth:
            yield mark.end() - len(code[start : mark.end()].lstrip()), mark.end()
            start = mark.end()
