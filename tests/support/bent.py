"""The reference dressed as a device, with its answers bent in this process. No worker has to start."""

from msgspec.structs import replace

from conformance.backends.interface import Backend
from conformance.backends.reference.interpreter import Reference
from conformance.checks.context import CheckContext
from conformance.corpus.loading import Corpus
from conformance.engine.implementation import DeviceImplementation
from conformance.engine.request import Request
from conformance.ops.ir.types import bits_of


class Bent(Backend):
    """`bend(bits, launch, number)` may change an output of the dispatch with that number, or raise."""

    def __init__(self, bend=None, name="opencl:0", kind="cpu", **described):
        self.id, self.device = name, replace(Reference.device, kind=kind, **described)
        self.launches, self.interrupted, self._bend = [], False, bend

    def _dispatch(self, program, launch):
        outputs = Reference()._dispatch(program, launch)
        self.launches.append(launch)
        for values in outputs.values() if self._bend else ():
            self._bend(bits_of(values), launch, len(self.launches) - 1)
        return outputs

    def _interrupt(self):
        self.interrupted = True

    def close(self):
        pass


def flipping(position=0, when=lambda launch, number: True):
    def bend(bits, launch, number):
        if when(launch, number):
            bits[position] ^= 1

    return bend


def raising(error):
    def bend(*_):
        raise error

    return bend


def context_on(backend, cases=64, seed=3, corpus=None, **more):
    request = Request("run", seed=seed, cases=cases, **more)
    return CheckContext(DeviceImplementation(backend), request, corpus or Corpus())
