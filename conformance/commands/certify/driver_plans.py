"""What the driver's tracks run. What they must have run is stated apart, in driver_scope.py."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from conformance.backends.interface import Described
from conformance.commands.builtins.cases import UNIT
from conformance.commands.builtins.plan import BuiltinsPlan
from conformance.commands.builtins.request import DEFAULT_CASES, BuiltinsRequest
from conformance.commands.certify.document import DriverTrack
from conformance.commands.certify.driver_scope import (
    CHECK_OF,
    SAMPLED_FUNCTIONS,
    SAMPLED_KERNELS,
    SAMPLED_WIDTHS,
)
from conformance.commands.run import RunPlan
from conformance.engine.library import BUILT_IN
from conformance.engine.narrowing import Narrowing
from conformance.engine.plan import Plan
from conformance.engine.request import Request
from conformance.engine.task import Task


class _KernelsPlan(RunPlan):
    """Leaves out the kernels that need what a device does not offer, as `builtins` does its functions."""

    def tasks(self, backends: Sequence[Described]) -> list[Task]:
        cases = {case.origin: case for case in self.corpus.kernels}
        declared = {b.id: {*b.device.features, *b.device.claims, *b.device.offers} for b in backends}
        return [t for t in super().tasks(backends) if not cases[t.target].unmet_needs(declared[t.backend])]


def plan_of(track: DriverTrack, request: Request, *, is_a_sample: bool) -> Plan:
    """Takes the request of `certify`, whose `--op` and `--exclude` name only the library's ops."""
    asked = request.narrowing
    # An id such as sqrt.f32 is both an op and a built-in, so --rerun must see only this track's results.
    own = (
        tuple(r for r in asked.earlier.results if r.check == CHECK_OF[track])
        if asked.earlier is not None
        else ()
    )
    earlier = None if asked.earlier is None else msgspec.structs.replace(asked.earlier, results=own)
    narrowing = Narrowing(shard=asked.shard, rerun=asked.rerun, earlier=earlier)
    request = replace(request, ops=(), library=BUILT_IN, narrowing=narrowing)
    if track == "compiler":
        kernels = SAMPLED_KERNELS if is_a_sample else ()
        return _KernelsPlan(replace(request, command="replay", ops=kernels), ("compiler",))
    given: dict[str, Any] = vars(request) | {"command": "builtins", "cases": DEFAULT_CASES}
    if is_a_sample:
        given |= {"functions": SAMPLED_FUNCTIONS, "widths": SAMPLED_WIDTHS, "cases": UNIT}
    return BuiltinsPlan(BuiltinsRequest(**given))
