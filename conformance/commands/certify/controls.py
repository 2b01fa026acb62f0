"""The negative controls: builds that are loose on purpose, to show that the checks can see it."""

from collections.abc import Callable
from dataclasses import replace

from conformance.backends.option_table import OPTIONS
from conformance.commands.certify.document import Control
from conformance.commands.run import RunPlan
from conformance.engine.library import BUILT_IN
from conformance.engine.plan import Plan
from conformance.engine.request import Request
from conformance.report.results import Report
from conformance.report.views.text import title

_OPS = ("sub.f32", "mul.f32", "div.f32", "mul_add.f32")
_CASES = 1 << 13


def run_controls(request: Request, run: Callable[[Plan], Report]) -> list[Control]:
    """Builds loosely in each way, and compares with a strict build, so a device's faults do not count."""

    def built_with(*loosen: str) -> Report:
        options = replace(request.options, loosen=loosen)
        usual = replace(request.for_ops(*_OPS), library=BUILT_IN, cases=_CASES, options=options)
        return run(RunPlan(usual, ("parity", "rewrites")))

    strict = built_with()
    loose = {loosen: built_with(loosen) for loosen in OPTIONS["loosen"].choices}
    return [_control(name, loosen, strict, loose[loosen]) for name in strict.backends for loosen in loose]


def _control(backend: str, loosen: str, strict: Report, loose: Report) -> Control:
    before, after = (
        {title(r): r for r in report.results if r.backend == backend} for report in (strict, loose)
    )
    answered = [name for name in before if before[name].digest and name in after and after[name].digest]
    changed = [name for name in answered if before[name].digest != after[name].digest]
    causes = [missing.message for missing in loose.unavailable if missing.backend == backend]
    causes += [result.message or "" for result in (*before.values(), *after.values()) if not result.digest]
    diagnoses = dict.fromkeys(filter(None, (after[name].diagnosis for name in changed)))
    return Control(
        backend=backend,
        loosen=loosen,
        outcome="caught" if changed else "no-effect" if len(answered) == len(before) > 0 else "not-run",
        changed=tuple(changed),
        message=f"diagnosed as {', '.join(diagnoses)}" if diagnoses else next(iter(causes), None),
        receipts=tuple(receipt for receipt in loose.receipts if receipt.asked == backend),
    )
