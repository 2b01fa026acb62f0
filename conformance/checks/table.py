"""Every check that a task can name, with what it applies to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from conformance.checks.audit import check_audit, check_loosened
from conformance.checks.claims import check_claim
from conformance.checks.compiler import check_kernel
from conformance.checks.context import CheckContext
from conformance.checks.determinism import check_determinism
from conformance.checks.gauntlet import check_gauntlet
from conformance.checks.laws import check_laws
from conformance.checks.literals import check_literals, literal_family
from conformance.checks.parity import check_parity
from conformance.checks.replay import check_damaged, check_pin, check_program, check_vectors
from conformance.checks.rewrites import check_rewrites, rewrite_family
from conformance.engine.implementation import Family, plain_family
from conformance.report.results import Result


@dataclass(frozen=True)
class Check:
    name: str  # as `--check` and its results give it
    run: Callable[[CheckContext, Any], list[Result]]
    seconds: float  # a rough guess, for one target on one backend
    targets: str = "ops"  # or "programs", "kernels", "damaged" or "claims", which it is given by name
    family: Family | None = plain_family  # the formulas whose kernels it shares with other ops, if any
    on_the_host: bool = False
    tests_a_compiler: bool = False  # so it spares the reference, and has nothing for an array op


CHECKS = {
    "parity": Check("parity", check_parity, 0.02),
    "literals": Check("literals", check_literals, 0.04, family=literal_family, tests_a_compiler=True),
    "rewrites": Check("rewrites", check_rewrites, 0.04, family=rewrite_family, tests_a_compiler=True),
    "determinism": Check("determinism", check_determinism, 0.02),
    "law": Check("law", check_laws, 0.02),
    "vectors": Check("replay", check_vectors, 0.002),
    "pinned": Check("pinned", check_pin, 0.003),
    "programs": Check("replay", check_program, 0.2, "programs", None),
    "compiler": Check("compiler", check_kernel, 0.15, "kernels", None),
    "damaged": Check("replay", check_damaged, 0, "damaged", None, on_the_host=True),
    "claim": Check("claim", check_claim, 0.3, "claims", None),
    "loosened": Check("audit", check_loosened, 0.07, family=None),
    "gauntlet": Check("gauntlet", check_gauntlet, 0.04, family=None, on_the_host=True),
    "audit": Check("audit", check_audit, 0.2, family=None, on_the_host=True),
}
REPLAY = ("vectors", "pinned", "programs", "damaged")
