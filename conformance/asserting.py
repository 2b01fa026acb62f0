"""`assert_reproducible`, for kernels and for functions, and `summation_order`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from math import prod
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from conformance.api import Names, Paths, as_tuple, narrowed, require_pass
from conformance.backends.functions.crossing import converter_for
from conformance.backends.interface import DEFAULT_TIMEOUT, Backend, Options
from conformance.backends.selection import Selection, open_backends
from conformance.checks.order.probes import Tree
from conformance.checks.order.revealing import order_of
from conformance.commands.check.arguments import extent_of, spelled_size
from conformance.commands.check.plan import CheckPlan
from conformance.commands.check.request import DEFAULT_REPEATS, CheckRequest, request_for_file
from conformance.commands.check.subjects import ProgramSubject, SourceSubject, Subject
from conformance.commands.invariance.plan import InvariancePlan
from conformance.commands.invariance.request import request_for
from conformance.commands.invariance.runner import Runner
from conformance.engine.local import Opener
from conformance.engine.runner import run_plan
from conformance.ops.ir.launch import DEFAULT_GROUP_SIZE, plan_launch
from conformance.ops.ir.nodes import Program
from conformance.ops.ir.types import Array
from conformance.ops.ir.validate import plain_int
from conformance.report.results import Report
from conformance.support.errors import UsageError, quoted
from conformance.support.files import path_of

Size = int | Sequence[int]

_FAILING = "is not reproducible"


def assert_reproducible(
    subject: Program | str | PathLike[str] | Callable[..., Any],
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    kernel: str | None = None,
    threads: Size | str | None = None,
    groups: Size | str | None = None,
    group_sizes: Iterable[Size] | None = None,
    lengths: Mapping[str, int] | None = None,
    defines: Names = (),
    includes: Paths = (),
    pre_includes: Paths = (),
    language: str | None = None,
    std: str | None = None,
    backends: Names | Backend | Iterable[Backend] | None = None,
    icds: Paths = (),
    loosen: Names = (),
    require: str | None = None,
    seed: int | None = None,
    repeats: int | None = None,
    baseline: str | PathLike[str] | None = None,
    expect: Mapping[str | int, Array | str | PathLike[str]] | None = None,
    races: bool | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    batched: Iterable[int | str] | None = None,
    vary: Names | None = None,
    thread_counts: Iterable[int] | None = None,
    max_batch: int | None = None,
    every_size: bool | None = None,
) -> Report:
    """Raises AssertionError unless everything ran and gave the same bytes.

    docs/check.md describes it for a kernel, and docs/functions.md for a function.
    """
    __tracebackhide__ = True
    settings = {"thread_counts": thread_counts, "max_batch": max_batch, "every_size": every_size}
    for_source: dict[str, object] = {
        "groups": groups,
        "pre_includes": pre_includes or None,
        "language": language,
        "std": std,
    }
    for_source["expect"] = expect
    if callable(subject):
        _refuse("a function", **for_source)
        _refuse("a function", kernel=kernel, threads=threads, group_sizes=group_sizes, lengths=lengths)
        _refuse("a function", backends=backends, require=require, baseline=baseline, races=races)
        _refuse("a function", defines=defines or None, includes=includes or None)
        _refuse("a function", icds=icds or None, loosen=loosen or None)
        varied = narrowed("vary", vary)
        function, asked = request_for(
            subject, inputs, batched, varied, timeout, seed=seed, repeats=repeats, **settings
        )
        with Runner(function, asked) as runner:
            return require_pass(run_plan(InvariancePlan(runner)), function.name, _FAILING)
    _refuse("a kernel", vary=vary, thread_counts=thread_counts, every_size=every_size)
    if group_sizes is not None and not (
        isinstance(group_sizes, Iterable) and (group_sizes := [*group_sizes])
    ):
        raise UsageError(f"group_sizes is a list of one or more sizes, not {quoted(group_sizes)}")
    sizes = tuple(dict.fromkeys(extent_of(size, "a group size") for size in group_sizes or ()))
    selectors, opener = _chosen(backends)
    if opener and (icds or loosen or require):
        raise UsageError(
            "icds, loosen and require choose how a backend is opened, and these are open already"
        )
    common: dict[str, Any] = {
        "backends": selectors,
        "options": Options(as_tuple(icds), as_tuple(loosen), timeout, require),
        "baseline": None if baseline is None else path_of(baseline, "baseline"),
        "races": races,
    }
    checked: Subject
    if isinstance(subject, Program):
        if kernel or defines or includes or seed is not None:
            raise UsageError("kernel, defines, includes and seed are for a source file, not a program")
        _refuse("a program", batched=batched, max_batch=max_batch, **for_source)
        request, checked = _of_program(subject, inputs, threads, sizes, lengths, repeats, common)
    else:
        if not isinstance(subject, str | PathLike):
            raise UsageError(
                "expected a Program, a function, or the path of a .cl, .cu or .toml file, "
                f"not {quoted(subject)}"
            )
        if lengths or not isinstance(inputs, list | tuple | Mapping | None):
            raise UsageError("a source kernel takes a list of its arguments, which holds the lengths too")
        request = request_for_file(
            path_of(subject, "the subject"),
            kernel=None if kernel is None else str(kernel),
            buffers=inputs if isinstance(inputs, Mapping) else None,
            arguments=() if isinstance(inputs, Mapping) else tuple(inputs or ()),
            threads=None if threads is None else spelled_size(threads),
            group_counts=None if groups is None else spelled_size(groups),
            expected=_expectations(expect),
            batched=_places(batched),
            max_batch=plain_int(max_batch),
            groups=sizes,
            pre_includes=as_tuple(pre_includes),
            language=language,
            standard=None if std is None else str(std),
            defines=as_tuple(defines),
            includes=as_tuple(includes),
            seed=plain_int(seed),
            repeats=plain_int(repeats),
            **common,
        )
        checked = SourceSubject(request)
    return require_pass(
        run_plan(CheckPlan(request, checked), opener=opener or open_backends), checked.name, _FAILING
    )


def _refuse(subject: str, **options: object) -> None:
    for name in (name for name, value in options.items() if value is not None):
        hint = "; its threads are set by thread_counts" * (name == "threads")
        raise UsageError(f"{name} is not for {subject}{hint}")


def _expectations(expect: object) -> tuple[tuple[str, Path | Array], ...]:
    if expect is None:
        return ()
    if not (isinstance(expect, Mapping) and expect):
        raise UsageError(f"expect is a dict of one or more arrays or .npy files, not {quoted(expect)}")
    return tuple(
        (str(name), values if isinstance(values, np.ndarray) else path_of(values, "each of expect"))
        for name, values in expect.items()
    )


def _places(batched: object) -> tuple[str, ...]:
    if batched is None:
        return ()
    if isinstance(batched, str) or not (
        isinstance(batched, Iterable) and (places := tuple(map(str, batched)))
    ):
        raise UsageError(f"batched is a list of one or more places, not {quoted(batched)}")
    return places


def summation_order(function: Callable[[Any], Any], n: int, dtype: DTypeLike = np.float32) -> Tree:
    """Reveals the tree in which a function adds a vector of `n` floats. docs/functions.md describes it."""
    if not callable(function):
        raise UsageError(f"expected a function of one vector, not {quoted(function)}")
    convert = converter_for(function)

    def total(values: Array) -> float:
        result = function(convert(values))
        number = result.item() if hasattr(result, "item") and prod(np.shape(result)) == 1 else result
        if isinstance(number, bool) or not isinstance(number, Real):
            raise UsageError(f"the function must return one number, the sum, and not {quoted(result)}")
        return float(number)

    return order_of(total, n, dtype)


def _of_program(
    program: Program,
    inputs: Any,
    threads: Any,
    groups: Any,
    lengths: Any,
    repeats: Any,
    common: dict[str, Any],
) -> tuple[CheckRequest, Subject]:
    """Makes a program's request. Threads are rounded up to whole groups, at each size apart."""
    if any(len(group) > 1 for group in groups):
        raise UsageError("a program's groups have one dimension")
    usual = [program.group_size] if program.group_size else [DEFAULT_GROUP_SIZE, 24]
    launches = [
        plan_launch(
            program, {} if inputs is None else inputs, threads=threads, lengths=lengths, group_size=size
        )
        for size in [size for (size,) in groups] or usual
    ]
    common |= {"threads": (launches[0].threads,), "groups": tuple((x.group_size,) for x in launches)}
    common["repeats"] = DEFAULT_REPEATS if repeats is None else plain_int(repeats)
    return CheckRequest("check", kernel=program.name, **common), ProgramSubject(program, launches)


def _chosen(backends: Any) -> tuple[tuple[str, ...], Opener | None]:
    """Gives selectors, and for backends that are open already, a way to use them and leave them so."""
    if backends is None or isinstance(backends, str):
        return narrowed("backends", backends), None
    given = list(backends) if isinstance(backends, Iterable) else [backends]
    if not given or not all(isinstance(backend, Backend) for backend in given):
        return narrowed("backends", given), None
    if len(ids := tuple(dict.fromkeys(backend.id for backend in given))) < len(given):
        raise UsageError("two of the backends have the same id; to compare two drivers, name both in icds")
    return ids, lambda selectors, options: nullcontext(Selection(given, named=True))
