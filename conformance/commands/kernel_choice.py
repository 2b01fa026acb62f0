"""Which kernel cases a request takes. `--op` and `--exclude` match their names as they do an op's id."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from conformance.backends.codegen.languages import LANGUAGES
from conformance.backends.interface import Described
from conformance.corpus.kernel_cases import KernelCase
from conformance.engine.request import Request
from conformance.ops.library.protocol import AnyOp


def chosen_kernels(kernels: Sequence[KernelCase], request: Request) -> list[KernelCase]:
    def matches(case: KernelCase, globs: Sequence[str]) -> bool:
        return any(fnmatchcase(case.name, glob) for glob in globs)

    return [
        c for c in kernels if matches(c, request.ops or "*") and not matches(c, request.narrowing.exclude)
    ]


def chosen_ops(kernels: Sequence[KernelCase], request: Request) -> list[AnyOp]:
    """Selects the request's ops. A glob that matches a kernel need not match an op."""

    def is_for_ops(glob: str) -> bool:
        names = (case.name for case in kernels)
        return not any(fnmatchcase(x, glob) for x in names) or any(
            fnmatchcase(x, glob) for x in request.library.ops
        )

    ops, exclude = (tuple(filter(is_for_ops, globs)) for globs in (request.ops, request.narrowing.exclude))
    chosen = replace(request, ops=ops, narrowing=replace(request.narrowing, exclude=exclude)).select_ops()
    return chosen if ops or not request.ops else []


def not_run(kernels: Sequence[KernelCase], backends: Sequence[Described]) -> Iterator[str]:
    """Names the kernels whose language no backend takes."""
    for case in kernels:
        if all(backend.language_name != case.language for backend in backends):
            yield f"{case.origin} was not run: no backend takes {LANGUAGES[case.language].title}"
