"""A whole certificate for the tests. The library of ops is cut to one a track, for speed."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from conformance.commands.builtins.table import builtins_of
from conformance.commands.certify.issuing import Examination
from conformance.commands.certify.keys import spelled
from conformance.commands.certify.seal import sealed
from conformance.corpus.loading import built_in_kernels
from conformance.engine.library import BUILT_IN
from conformance.engine.request import Request

LIBRARY = ("not.u32", "mul_add.f32", "neg.f64", "rsqrt.f32", "philox4x32_10.u32", "neg.i8")
FUNCTIONS = ("clz.u32", "fabs.f64")
KERNELS = ("plus-literal-zero", "fma-underflow-sign-f64")
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
SIGNER = spelled(KEY.public_key())
DEVICE = "opencl:0"


def library_of(*op_ids):
    return replace(BUILT_IN, ops={name: op for name, op in BUILT_IN.ops.items() if name in op_ids})


@contextmanager
def few_of_the_driver():
    """Cuts the built-ins and the known miscompilations to a few that the default driver gets right."""
    functions = {name: builtins_of("opencl")[name] for name in FUNCTIONS}
    kernels = [case for case in built_in_kernels() if case.name in KERNELS]
    with (
        patch.dict(builtins_of("opencl"), functions, clear=True),
        patch.dict(builtins_of("cuda"), clear=True),
        patch("conformance.commands.run.built_in_kernels", lambda: kernels),
        patch("conformance.commands.certify.driver_scope.built_in_kernels", lambda: kernels),
    ):
        yield


@cache  # unlike a fixture's value, this outlives a session, so it is not issued again for each mutant
def issued_once():
    request = Request("certify", (DEVICE,), seed=7, library=library_of(*LIBRARY))
    with few_of_the_driver():
        return sealed(Examination(request, "standard").issue(), KEY)
