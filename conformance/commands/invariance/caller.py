"""Holds the function that the caller has to the one that the workers checked."""

import warnings

import numpy as np

from conformance.commands.invariance.batches import MIXED_SIZES
from conformance.commands.invariance.changes import NEXT_STEPS, change_between, elements_in
from conformance.commands.invariance.runner import Run, Runner
from conformance.commands.invariance.subject import Call
from conformance.report.outcomes import Errored, Failed, Passed
from conformance.support.errors import DeviceError

CALLER = "caller"
_CAUSE = "the likely cause is state that was set at run time, which a worker does not get"


def vary_caller(runner: Runner) -> Passed | Failed:
    """Calls the function in this very thread, since settings such as autocast belong to a thread."""
    samples, cases = list(runner.samples), 0
    if "batch" in runner.request.vary:
        for size in (size for size in (1, *MIXED_SIZES) if size < runner.request.max_batch):
            run = Run(f"in a batch of {size}", Call(runner.batch_samples[0], np.resize(runner.rows, size)))
            samples.append((run, runner.outputs(run)))
    for run, expected in samples:
        try:
            with warnings.catch_warnings(action="ignore"):  # a test suite may have made them exceptions
                outputs = runner.subject.call(run.call)
        except DeviceError as error:
            message = f"{run.words}, in your own process and not in a worker, {error}; {_CAUSE}"
            return Errored(reason="raised", diagnosis=CALLER, message=message, next_step=NEXT_STEPS[CALLER])
        cases += elements_in(expected)
        if change := change_between(*runner.subject.comparable((run.call, expected), (run.call, outputs))):
            words = f"differs in your own process from what it is in a worker ({run.words}); {_CAUSE}"
            return change.failure(CALLER, words)
    return Passed(cases=cases)
