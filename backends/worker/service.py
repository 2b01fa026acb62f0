"""The inside of a driver's worker: it builds kernels, launches them, and asks what really ran."""

import hashlib
import os
import pkgutil
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from conformance.backends.interface import Device
from conformance.backends.receipts import Provenance
from conformance.backends.source import Driver, Signature, Source
from conformance.backends.worker.guards import Dispatch, run_guarded
from conformance.ops.ir.types import Array
from conformance.support.errors import DeviceError

Testimony = tuple[Provenance, str]  # and the SHA-256 of the kernel's source


def source_hash(source: str) -> str:
    return hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()


def described_by(driver: object, device: Device) -> Provenance:
    """Gives the provenance for a driver whose API tells no more than its own description."""
    return Provenance(
        backend=type(driver).__name__,
        kind=device.kind,
        device=device.name,
        driver=device.driver,
        compiler=device.driver,
        flags=tuple(device.flags),
    )


@dataclass
class _Built:
    kernel: Any
    sha256: str
    compiler: str  # if it is not the one that the device names
    testimony: Testimony | None = None  # of its first launch


class DriverService:
    def open(
        self, factory: str, arguments: dict[str, Any], environment: dict[str, str]
    ) -> tuple[Device, int, str]:
        """Loads the driver. A spare worker was started without that driver's environment."""
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        self._driver: Driver = pkgutil.resolve_name(factory)(**arguments)
        self._kernels: dict[int, _Built] = {}
        return self._driver.device, self._driver.device_count, self._driver.language

    def build(self, key: int, source: Source) -> Signature:
        kernel, signature = self._driver.build(source)
        self._kernels[key] = _Built(kernel, source_hash(source.text), signature.compiler)
        return signature

    def release(self, key: int) -> None:
        del self._kernels[key]

    def run(self, key: int, dispatch: Dispatch) -> dict[str, Array]:
        """Launches a kernel. A receipt that is not that of its first launch is an error."""
        outputs = run_guarded(self._driver, (built := self._kernels[key]).kernel, dispatch)
        if dispatch.grid.counts[0]:
            testimony = self._ask_driver(built)
            if built.testimony not in (None, testimony):
                cause = f"the kernel has moved since it first ran: {testimony[0]}"
                raise DeviceError("device-mismatch", cause)
            built.testimony = testimony
        return outputs

    def findings(self) -> Any:
        """Gives what an emulator's detectors have found since it was last asked."""
        return self._driver.findings.take()  # type: ignore[attr-defined]

    def testimony(self, key: int) -> Testimony | None:
        return self._kernels[key].testimony

    def _ask_driver(self, built: _Built) -> Testimony:
        if testify := getattr(self._driver, "testify", None):
            provenance, sha256 = testify(built.kernel)
            return provenance, sha256 or built.sha256
        provenance = described_by(self._driver, self._driver.device)
        return replace(provenance, compiler=built.compiler or provenance.compiler), built.sha256
