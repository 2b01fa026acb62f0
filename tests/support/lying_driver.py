"""A real OpenCL device behind a driver that misbehaves on request. Loaded inside a worker."""

import os
import re
import time
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from conformance.backends.interface import Options, Span
from conformance.backends.opencl import discovery as opencl
from conformance.backends.opencl.icds import installed_icds
from conformance.backends.selection import Selection
from conformance.backends.source import Grid
from conformance.backends.worker.backend import WorkerBackend
from conformance.support.errors import BackendUnavailable, Unsupported

# Lies that are told in the compiler: a pattern in the source, and what is built instead.
EDITS = {
    "fuse": (r"FP_CONTRACT OFF", "FP_CONTRACT ON"),
    "unfuse": (r"\bfma\((\w+), (\w+), (\w+)\)", r"(\1 * \2 + \3)"),
    "reciprocal": (r"\((v_\w+) / (v_\w+)\)", r"(\1 * (1 / \2))"),
    "rough-sqrt": (r"\bsqrt\((\w+)\)", r"(1 / sqrt(1 / \1))"),
    "narrow-f64": (r"p\[i\] : as_double", "(double)(float)p[i] : as_double"),
    "narrow-atomics": (r"atom_add\(p \+ i, v\)", "atom_add(p + i, (uint)v)"),
}

REFUSALS = {"refuse-groups-of-16": (16,), "refuse-middling-groups": {*range(100, 1 << 20)} - {256}}


class LyingDriver:
    """`lie` applies to kernels whose source holds every word of `when`. `edit` rewrites the source.

    `every` is the N of "flip-sometimes" (1 launch in N) and of "drift" and "slow-down" (after N launches).
    """

    language = "opencl"

    def __init__(self, lie=None, when=(), edit=("", ""), claims=None, every=50, **arguments):
        from conformance.backends.opencl.driver import OpenCLDriver

        if lie == "crash-at-start":
            os.abort()
        self.real, self.lie, self.when, self.edit = OpenCLDriver(**arguments), lie, when, edit
        self.device = msgspec.structs.replace(self.real.device, **claims or {})
        self.device_count, self.launches, self.every, self.leaked = self.real.device_count, 0, every, []
        self.flags = self.real.device.flags

    def build(self, source):
        text = source.text
        lie = self.lie if all(word in text for word in self.when) else None
        if lie == "no-build":
            text += "\n#error planted \x1b[31m[bold]<&>\n"
        if lie in EDITS:
            text = re.sub(*EDITS[lie], text)
        flags = self.flags + ("-cl-denorms-are-zero",) * (lie == "flush")
        self.real.device = msgspec.structs.replace(self.real.device, flags=flags)
        kernel, signature = self.real.build(source._replace(text=text.replace(*self.edit), may_cache=False))
        return (kernel, lie), signature

    def launch(self, built, memory, arguments, grid):
        (kernel, lie), (group_count, group_size) = built, grid.counts
        self.launches += 1
        print("drivers print things", flush=True)
        if lie == "crash":
            os.abort()
        if lie == "exit":
            os._exit(0)
        if lie == "hang":
            time.sleep(3600)
        if lie == "raise":
            raise RuntimeError("out of resources")
        if lie == "leak":
            self.leaked.append(b"\1" * (256 << 10))
        if lie == "slow-down" and self.launches > self.every:
            time.sleep(0.1)
        if group_size in REFUSALS.get(lie, ()):
            raise Unsupported("unsupported-size", f"this kernel runs in other groups, not {group_size}")
        if lie == "split-large-groups" and group_size % 512 == 0:
            group_count, group_size = 2 * group_count, group_size // 2
        if lie == "skip" or (lie == "skip-once" and self.launches == 1):
            return
        grid = Grid((max(group_count - (lie == "skip-group"), 1),), (group_size,))
        self.real.launch(kernel, memory, arguments, grid)
        spans = [argument for argument in arguments if isinstance(argument, Span) and argument.size]
        first, last = spans[0], spans[-1]
        place = {
            "past-end": last.offset + last.size,
            "before-start": last.offset - 1,
            "change-input": first.offset,
            "flip": last.offset,
            "flip-last": last.offset + last.size - 1,
            "flip-sometimes": last.offset if self.launches % self.every == 0 else None,
            "drift": last.offset if self.launches > self.every else None,
            "flip-second-run": last.offset if self.launches == 2 else None,
            "flip-in-groups-of-24": last.offset if group_size == 24 else None,
            "flip-short": last.offset if last.size == 63 * 4 else None,
        }.get(lie)
        if place is not None:
            memory[place] ^= 1


@contextmanager
def lying_backend(timeout=60.0, **behaviour):
    options = Options(timeout=timeout)
    for library, _ in installed_icds():
        spec = opencl.driver_spec(library, 0, options)
        spec = replace(spec, factory="lying_driver:LyingDriver", arguments={**spec.arguments, **behaviour})
        try:
            backend = WorkerBackend("opencl:0", spec, options)
        except BackendUnavailable:
            continue
        with backend:
            yield backend
        return
    raise AssertionError("the tests need an OpenCL device")


def lying_opener(**behaviour):
    """Stands in for `open_backends`."""

    @contextmanager
    def opener(selectors, options):
        with lying_backend(options.timeout, **behaviour) as backend:
            yield Selection([backend], named=True)

    return opener
