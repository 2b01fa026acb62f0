"""Builds a CUDA file where nvcc is absent or refuses it: by NVRTC, without `main` and its helpers."""

import re
from collections.abc import Iterator
from contextlib import suppress

from conformance.backends.cuda.sources import first_complaint
from conformance.backends.source import Signature, Source
from conformance.backends.worker.backend import WorkerBackend
from conformance.commands.check.scanning import DIRECTIVE, blank, reachable_code, without_comments
from conformance.support.errors import DeviceError, UsageError

_OF_THE_DEVICE = re.compile(r"\b__(?:global|device|constant|shared|managed)__\b")
_OPENS_A_SCOPE = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[\w\s:]*|extern\s*)")
_REFUSED = "is considered a host"
_BY_NVCC = "the kernel did not build with nvcc"


def signature_on(backend: WorkerBackend, source: Source) -> Signature:
    """Builds a source. If both nvcc and NVRTC refuse it, the error is nvcc's."""
    try:
        return _without_refused(backend, source)
    except (DeviceError, UsageError) as error:
        is_misnamed = isinstance(error, UsageError) and source.language == "cuda"
        if source.is_ptx or not (is_misnamed or str(error).startswith(_BY_NVCC)):
            raise
        with suppress(UsageError):
            try:
                return _without_refused(backend, source._replace(nvcc_refusal=first_complaint(error)))
            except DeviceError as again:
                if again.reason != "build-failed":
                    raise
        raise


def _without_refused(backend: WorkerBackend, source: Source) -> Signature:
    """Builds without what NVRTC refuses. It stops after so many errors, so it may take several tries."""
    while True:
        try:
            return backend._build_source(source)
        except DeviceError as error:
            is_nvrtcs = error.reason == "build-failed" and not str(error).startswith(_BY_NVCC)
            if not is_nvrtcs or not (rest := without_host_code(source, str(error))):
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
