"""Backends that other packages add. This process reads their entry points, and never imports them."""

import re
from collections.abc import Collection, Iterator
from itertools import count

from conformance.backends.interface import Backend, Missing, Options
from conformance.backends.worker.backend import DriverSpec, WorkerBackend
from conformance.ops.ir.nodes import Program
from conformance.support.errors import BackendUnavailable, DeviceError, Unsupported

GROUP = "conformance.backends"
_NAME = r"[a-z][a-z0-9_-]{0,31}"
_HOLDER = "conformance.backends.plugins.driver:HeldDriver"


class PluginBackend(WorkerBackend):
    def _render(self, program: Program, width: int) -> str:
        if width != 1:
            cause = "this backend is given scalar code, so the width must be 1"
            raise Unsupported("unsupported-width", cause)
        return super()._render(program, width)


def _spec_of(target: str, index: int, options: Options) -> DriverSpec:
    switches = (*options.loosen, *["unoptimised"] * (not options.optimise))
    return DriverSpec(_HOLDER, {"target": target, "index": index, "switches": switches}, unoptimised={})


def find_plugin(name: str, target: str, variant: str | None, options: Options) -> Iterator[Backend | Missing]:
    """Opens every device, or just the numbered one. Only one that opens can say how many there are."""
    for index in count() if variant is None else [int(variant)]:
        try:
            backend = PluginBackend(f"{name}:{index}", _spec_of(target, index, options), options)
        except (BackendUnavailable, DeviceError) as error:
            selector = name if variant is None and index == 0 else f"{name}:{index}"
            yield Missing(selector, error.reason, error.message, broken=isinstance(error, DeviceError))
            if index == 0:
                return
        else:
            device_count = backend.device_count
            yield backend
        if variant is None and index + 1 >= device_count:
            return


def installed_plugins(built_in: Collection[str]) -> tuple[dict[str, str], list[Missing]]:
    """Gives each plug-in's `module:class` by its name, and those that were refused."""
    from importlib.metadata import distributions

    claims: dict[str, dict[str, str]] = {}
    refused: list[Missing] = []
    # One by one, so that a package whose metadata is damaged hides no other.
    for package in distributions():
        try:
            for entry in package.entry_points.select(group=GROUP):
                claims.setdefault(entry.name, {}).setdefault(package.name, entry.value.partition("[")[0])
        except (OSError, TypeError, ValueError) as error:
            cause = f"the entry points of a package in {package.locate_file('')} cannot be read: {error}"
            refused.append(Missing("plug-ins", "no-driver", cause, optional=True))
    targets = {}
    for name, offers in sorted(claims.items()):
        if name in built_in:
            cause = "that name is built in"
        elif not re.fullmatch(_NAME, name):
            cause = "a name is a small letter and then up to 31 small letters, digits, '-' and '_'"
        elif len(offers) > 1:
            cause = "several packages claim that name; uninstall all but one"
        else:
            targets[name] = "".join(next(iter(offers.values())).split())
            continue
        packages = " and ".join(sorted(map(str, offers)))
        message = f"the plug-in {name!r} of {packages} is not loaded: {cause}"
        refused.append(Missing("plug-ins" if name in built_in else name, "no-driver", message, optional=True))
    return targets, refused
