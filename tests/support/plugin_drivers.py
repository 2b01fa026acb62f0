"""Plug-ins that are broken, each in its own way. The sound part of each is the example's."""

import os
import time

import msgspec
from host_c_backend import HostCompiler

from conformance import BackendUnavailable, Unsupported, UsageError


def _describing_itself_with(**fields):
    class Described(HostCompiler):
        def __init__(self, index, switches):
            super().__init__(index, switches)
            self.device = msgspec.structs.replace(self.device, **fields)

    return Described


PosesAsReference = _describing_itself_with(kind="reference")
HasNoClass = _describing_itself_with(kind="")
HasNoGroups = _describing_itself_with(max_group_size=0)


class SpeaksFortran(HostCompiler):
    language = "fortran"


class CountsBadly(HostCompiler):
    device_count = 1.5


class IgnoresItsSwitches(HostCompiler):
    def __init__(self, index, switches):
        super().__init__(index, ())


class IsAlwaysLoose(HostCompiler):
    def __init__(self, index, switches):
        super().__init__(index, ("fast-math",))


class ListsItsSwitches(HostCompiler):
    switches = ("fma",)


class Aborts(HostCompiler):
    def __init__(self, index, switches):
        os.abort()


class Raises(HostCompiler):
    def __init__(self, index, switches):
        raise RuntimeError("planted")


class LosesItsSecondDevice(HostCompiler):
    device_count = 3

    def __init__(self, index, switches):
        if index == 1:
            raise BackendUnavailable("device-busy", "planted")
        super().__init__(index, switches)


class OwnError(Unsupported):
    pass


class RaisesItsOwnError(HostCompiler):
    def build(self, source, entry):
        raise OwnError("a reason of its own", "planted")


class BlamesTheUser(HostCompiler):
    def build(self, source, entry):
        raise UsageError("planted")


class Skips(HostCompiler):
    def launch(self, *arguments):
        pass


class Overruns(HostCompiler):
    def launch(self, kernel, memory, arguments, *geometry):
        super().launch(kernel, memory, arguments, *geometry)
        memory[sum(arguments[0])] ^= 1


class FallsBack(HostCompiler):
    def launch(self, *arguments):
        self.device = msgspec.structs.replace(self.device, name="another device")
        super().launch(*arguments)


class Hangs(HostCompiler):
    def build(self, source, entry):
        time.sleep(3600)


class ShowsItsSource(HostCompiler):
    language = "cuda"

    def build(self, source, entry):
        raise RuntimeError(source)
