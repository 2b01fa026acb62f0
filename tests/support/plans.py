"""Runs a request on the engine, with its own backends or with ones that a test has open."""

from contextlib import nullcontext
from dataclasses import replace

from conformance.backends.selection import Selection
from conformance.commands.fuzz.plan import FuzzPlan
from conformance.commands.run import RunPlan
from conformance.commands.sweep.plan import SweepPlan
from conformance.engine.request import Request
from conformance.engine.runner import run_plan


def opener_of(backend):
    return lambda *_: nullcontext(Selection([backend], named=True))


def reported(request, *rows, on=None, progress=None, **changes):
    """The work stays in this process unless the request says otherwise, so that patches and lies hold."""
    request = replace(request, **{"jobs": request.jobs or (None if "scheduler" in changes else 1)} | changes)
    kind = {"sweep": SweepPlan, "fuzz": FuzzPlan}.get(request.command)
    return run_plan(kind(request) if kind else RunPlan(request, rows), progress, *[opener_of(on)] * bool(on))


def report_from(backend, *ops, command="run", checks=(), cases=2048):
    return reported(Request(command, (backend.id,), ops, cases=cases), *checks, on=backend)


def results_of(backend, check, *ops):
    return report_from(backend, *ops, checks=(check,)).results
