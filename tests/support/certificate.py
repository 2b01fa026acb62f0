"""A whole certificate for the tests. The library of ops is cut to one a track, for speed."""

from functools import cache
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from conformance.commands.certify.issuing import Examination
from conformance.commands.certify.keys import spelled
from conformance.commands.certify.seal import sealed
from conformance.engine.request import Request
from conformance.ops.ir import vocabulary as registry

LIBRARY = ("not.u32", "mul_add.f32", "neg.f64", "rsqrt.f32", "philox4x32_10.u32")
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
SIGNER = spelled(KEY.public_key())
DEVICE = "opencl:0"


def library_of(*op_ids):
    matching = registry._matching
    return patch.object(registry, "_matching", lambda globs: matching(list(globs) or op_ids))


@cache  # unlike a fixture's value, this outlives a session, so it is not issued again for each mutant
def issued_once():
    with library_of(*LIBRARY):
        return sealed(Examination(Request("certify", (DEVICE,), seed=7), "standard").conduct(), KEY)
