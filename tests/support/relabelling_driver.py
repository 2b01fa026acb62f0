"""A real OpenCL device whose receipts name something else. Loaded inside a worker."""

import msgspec

from conformance.backends.opencl.driver import OpenCLDriver


class RelabellingDriver(OpenCLDriver):
    """`labels` replace the true ones, once `after` launches have had honest receipts."""

    def __init__(self, labels, after=0, **arguments):
        super().__init__(**arguments)
        self.labels, self.honest = labels, after

    def testify(self, built):
        provenance, sha256 = super().testify(built)
        self.honest -= 1
        return msgspec.structs.replace(provenance, **self.labels if self.honest < 0 else {}), sha256
