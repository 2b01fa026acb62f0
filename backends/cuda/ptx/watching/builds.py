"""Watches both builds of a user's kernel.

The optimiser may take an unset variable for any value, and drops accesses whose values it does not need. So
only the unoptimised build shows all that the source does, and only the optimised one all that a GPU would.
"""

from collections.abc import Sequence
from functools import cached_property

from conformance.backends.cuda.ptx.flow import guesses_in
from conformance.backends.cuda.ptx.kernel import Kernel
from conformance.backends.cuda.ptx.parse import Module, parse
from conformance.backends.cuda.ptx.watching.findings import Findings
from conformance.backends.cuda.sources import CompiledSource
from conformance.backends.source import Argument, Grid
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

FAULTS_OF_A_KERNEL = ("overrun", "divergent-barrier", "crash")
_UNWATCHED = "a variable that is read before it is set may have gone unseen: the unoptimised build"


class WatchedKernel:
    def __init__(self, built: CompiledSource, architecture: str, findings: Findings) -> None:
        self._built, self._architecture, self._findings = built, architecture, findings
        self._of_the_source = Findings()

    @cached_property
    def _module(self) -> Module:
        return parse(self._built.ptx)

    @cached_property
    def _optimised(self) -> Kernel:
        return Kernel(self._module, self._built.entry, self._architecture, findings=self._findings)

    @cached_property
    def _unoptimised(self) -> Kernel:
        if isinstance(debug := self._built.debug, DeviceError):
            raise debug
        assert debug
        functions = self._module.functions.values()
        lines = {load.place for function in functions for load in guesses_in(function)} - {""}
        return Kernel(
            parse(debug.ptx),
            debug.entry,
            self._architecture,
            findings=self._of_the_source,
            atomic_lines=lines,
        )

    def launch(self, memory: Array, arguments: Sequence[Argument], grid: Grid, poison: int) -> None:
        before = memory.copy()
        self._optimised.launch(memory, arguments, grid, poison)
        if self._built.debug is None or self._findings.has_fault:
            return
        try:
            self._unoptimised.launch(before, arguments, grid, poison)
        except DeviceError as error:
            if error.reason in FAULTS_OF_A_KERNEL:
                raise DeviceError(error.reason, f"{error} (without optimisation)") from None
            cause = f"{_UNWATCHED} could not run, as {str(error).splitlines()[0]}"
            self._findings.add("uninitialised", (), cause, is_fault=False)
        finally:
            # There every atomic returns its value, whether or not the source uses it.
            self._findings.extend(found for found in self._of_the_source.take() if found.kind != "order")
